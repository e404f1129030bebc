"""Watching a script's own code for a few steps, so that edits to it can be written."""
