"""Trying the cures for a recorded script's graph breaks and recompiles."""
