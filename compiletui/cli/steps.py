"""The `--step` option."""

import re
from collections.abc import Sequence
from typing import Annotated

from typer import Option

from compiletui.errors import UsageError

Steps = Annotated[
    list[str] | None,
    Option("--step", metavar="N[-M],...", help="Only these steps, as the steps view numbers them."),
]

_LONGEST_RANGE = 100_000


def parse_steps(texts: Sequence[str] | None) -> tuple[int, ...]:
    numbers: set[int] = set()
    for text in (part.strip() for given in texts or () for part in given.split(",")):
        found = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", text)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(span) <= _LONGEST_RANGE:
            raise UsageError(f"--step takes numbers and ranges such as 3 or 2-4, not {text!r}")
        numbers.update(span)
    return tuple(sorted(numbers))
