"""Cures for graph breaks and recompiles. Each is a guess until it has been tried."""
