"""Taking out of a step what makes the host wait, or work for nothing."""
