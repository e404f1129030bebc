"""Watching what a live script does beside its model calls: messages, graphs and replicas."""
