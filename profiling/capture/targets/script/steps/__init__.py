"""Finding the step of a live script, and noticing each time that one ends."""
