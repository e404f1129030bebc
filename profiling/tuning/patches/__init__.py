"""Tuning a script by editing it: what to try, running the trials, and reading their results."""
