"""The caller's side of live objects: a model, its inputs or a profile, from a notebook or a script.

It runs in the user's own process, and changes none of their objects. Only a call that was given
such objects imports `sending`, and with it torch, which that caller has imported already.
"""
