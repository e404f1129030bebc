"""Views with a row per cell or workload of a run."""
