"""Edits to how the weights are updated."""
