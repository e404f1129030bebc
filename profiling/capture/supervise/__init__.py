"""Starting processes, watching them, and writing how each cell ended.

`supervisor.py` takes a run from its plan to its last cell, through one of two launchers:
`worker_launcher.py` forks a worker for each cell of a workload, and `command/launcher.py` runs a
user's command. `job.py` runs a task beside a saved cell. All of them begin in `boot.py`.
"""
