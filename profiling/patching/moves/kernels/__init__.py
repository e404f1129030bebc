"""Edits that let torch choose faster kernels for the same mathematics."""
