"""Single kernels: what Triton compiled them to, their hardware counters, and their reproducers."""
