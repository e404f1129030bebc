"""The built-in workloads. Each is written as a user would write theirs, and imports torch."""
