"""A terminal profiler that shows whether compiling a PyTorch model helps, and why."""
