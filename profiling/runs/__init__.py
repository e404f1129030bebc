"""Planning runs, starting the runner, and finding and reading run folders."""
