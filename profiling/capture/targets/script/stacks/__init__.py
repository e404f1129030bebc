"""Sampling a script's Python stacks, in its loop and in its loader's workers."""
