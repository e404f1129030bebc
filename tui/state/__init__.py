"""Cursors, filters, choices and viewports as plain objects, which need no terminal."""
