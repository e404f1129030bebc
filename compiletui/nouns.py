"""Counts in sentences."""


def counted(number: float, noun: str) -> str:
    """Such as "1 kernel" or "1,200 launches". A count per step may have a fraction."""
    digits = f"{number:.2g}" if number < 1 else f"{number:,.0f}"
    ending = "" if digits == "1" else "es" if noun.endswith("ch") else "s"
    return f"{digits} {noun}{ending}"
