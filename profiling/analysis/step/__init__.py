"""Where a whole step goes, on the host as on the GPU."""
