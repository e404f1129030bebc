"""A workload as a target: we build it, and run its step as often as we like."""
