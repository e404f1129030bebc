"""The move that replays a whole step as one CUDA graph."""
