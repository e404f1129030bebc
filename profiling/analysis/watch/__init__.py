"""What went wrong in a watched job, and from which step. `findings.py` lists the rules."""
