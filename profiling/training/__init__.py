"""Judging from their trajectories whether two versions of a job train the same.

The supervisor does this, so it needs only the standard library.
"""
