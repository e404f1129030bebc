"""The panes that every screen is built from, all on Textual's Line API."""
