"""Comparing two versions of a job, each of which has processes of its own."""
