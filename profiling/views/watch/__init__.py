"""The views of a watched job: its headline, history, findings and profiles."""
