"""The records of `compiletui compare`, which sets two versions of a job against each other."""
