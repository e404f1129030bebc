"""Following work from eager's kernels to compiled ones, and both to modules and lines.

`units` reads the labelled step, `carrying` takes its labels over to the profiled steps, `groups`
matches the two sides, and `claims` says which lines a kernel works for. `matching` joins them up.
"""
