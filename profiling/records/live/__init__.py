"""What a Python process that calls compiletui keeps in the cache. None of it enters a run."""
