"""What a tuning knows of a script's own code, and the edits that it has tried."""
