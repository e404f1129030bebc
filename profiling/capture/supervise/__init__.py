"""Starting processes, watching them, and writing how each cell ended.

`server.py` and `scheduler.py` fork a worker for each cell of a workload. `command/` runs a user's
command, and `job.py` a task beside a saved cell. All of them begin in `boot.py`.
"""
