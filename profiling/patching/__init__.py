"""Edits to a user's own files. It runs nothing: the tuner has each edit checked and timed."""
