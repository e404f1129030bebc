"""Edits to how batches are loaded and reach the GPU."""
