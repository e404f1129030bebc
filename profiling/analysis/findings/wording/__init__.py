"""What is said of a graph break or a recompile: its cause in the user's terms, and the advice."""
