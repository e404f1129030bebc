"""Small pieces of English: a count with its noun, and the start of a sentence."""


def counted(number: float, noun: str) -> str:
    """Returns text such as "1 kernel" or "1,200 launches". A count per step may be fractional."""
    digits = f"{number:.2g}" if number < 1 else f"{number:,.0f}"
    ending = "" if digits == "1" else "es" if noun.endswith("ch") else "s"
    return f"{digits} {noun}{ending}"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves words such as "GPU" as they are."""
    return text[:1].upper() + text[1:]
