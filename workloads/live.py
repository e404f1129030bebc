"""Names of the form `live:NAME`: a model and inputs that a Python process sent to the workers."""

PREFIX = "live:"


def is_live(name: str) -> bool:
    return name.startswith(PREFIX)
