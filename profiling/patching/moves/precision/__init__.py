"""Edits that round more coarsely, as far as `--allow` says."""
