"""Keeping tokens and passwords out of all that is saved. It needs only the standard library."""

MASK = "***"
"""What stands in a saved command, and in saved text, for a token or a password."""
