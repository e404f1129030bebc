"""Compiling, checking, timing and profiling a backend beside eager."""
