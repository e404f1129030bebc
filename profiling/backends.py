"""The backends by name."""
