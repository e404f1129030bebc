"""Starting a watched job, reading its run, and asking it for a profile."""
