"""Textual screens and widgets. They draw views and compute nothing."""
