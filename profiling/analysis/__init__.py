"""Pure functions from frames to frames. None mutates its input."""
