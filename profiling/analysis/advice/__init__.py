"""What to change first, and the step time to expect from each change."""
