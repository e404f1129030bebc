"""What was sampled of a script's Python."""
