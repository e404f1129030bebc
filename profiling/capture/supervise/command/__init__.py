"""The supervisor of a recorded command. It needs only the standard library."""
