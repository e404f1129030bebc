"""Findings about the time that compiling takes. They have nothing at stake in a step."""
