"""Where a compile's time went, and why PyTorch's caches did not save it."""
