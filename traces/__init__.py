"""Runs recorded on a real GPU, for `compiletui demo` and the tests."""
