"""What compiletui puts into each Python that a recorded command starts.

`site/` gets our code in, `attach.py` takes over once torch is imported, and `trackers/` turns
experiment trackers off.
"""
