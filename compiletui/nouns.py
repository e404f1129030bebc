"""Small pieces of English: a count with its noun, and the start of a sentence."""

import re

_PLAIN_FIRST_WORD = re.compile(r"[a-z][a-z'-]*[,.:;]?(\s|$)")


def counted(number: float, noun: str) -> str:
    """Returns text such as "1 kernel" or "1,200 launches". A count per step may be fractional."""
    digits = f"{number:.2g}" if number < 1 else f"{number:,.0f}"
    if digits == "1":
        return f"1 {noun}"
    ending = "es" if noun.endswith("ch") else "s"
    return f"{digits} {noun}{ending}"


def capitalized(text: str) -> str:
    """Starts with a capital, unless the first word is a name such as `channels_last` or cuDNN."""
    return text[0].upper() + text[1:] if _PLAIN_FIRST_WORD.match(text) else text
