"""Fills in the fields that a record lacks because an earlier release saved it.

Those releases kept some facts only as text. This is the one place that reads such text, and it does
so when the file is read. The wording here is theirs, so it must not follow later changes to ours.
"""
