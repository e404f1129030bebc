"""What a user asks to run, before it is validated and expanded into cells."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compiletui.errors import UsageError, unknown_name
from compiletui.workloads.parameters import whole_number

_SEPARATOR = re.compile(r",(?![^(\[]*[)\]])")
"""A comma that is not inside the brackets of a shape."""
_THOUSANDS = re.compile(r"(?<![\w.])[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*(?![\w.])")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
_PRECISION_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16"}


@dataclass(frozen=True)
class Request:
    """The arguments of `compiletui run`, whether they came from the CLI, Python or the TUI."""

    workloads: tuple[str, ...] = ()
    suite: str | None = None
    backends: tuple[str, ...] = ()
    """Empty means the suite's backends, or else the default ones. `all` is every backend."""
    params: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The values of each parameter, as typed. Several values make a sweep."""
    device: str | None = None
    python: str | None = None
    launcher: str | None = None
    out: Path | None = None
    timeout_s: float | None = None
    jobs: int | None = None
    profile: bool = True
    cold: bool = False
    timing_s: float | None = None
    """Each cell's sampling budget, overriding the suite's or the default. No flag sets it."""
    objects: str | None = None
    """The copy that holds the `live:` workloads, as in `Plan`."""

    def training(self, train: bool) -> "Request":
        """Applies the `--train` flag, which is short for `-p mode=train`."""
        modes = split_values([*self.params.get("mode", ()), "train"])
        return replace(self, params={**self.params, "mode": modes}) if train else self

    def command(self) -> str:
        """The command line that makes this same request."""
        words = ["compiletui", "run", *self.workloads]
        if self.suite:
            words += ["--suite", self.suite]
        if self.backends:
            words += ["-b", ",".join(self.backends)]
        for name, values in self.params.items():
            words += ["-p", f"{name}={','.join(values)}"]
        options = {
            "--device": self.device,
            "--python": self.python,
            "--launcher": self.launcher,
            "--timeout": self.timeout_s and f"{self.timeout_s:g}",
            "--jobs": self.jobs,
        }
        for option, value in options.items():
            if value:
                words += [option, str(value)]
        if not self.profile:
            words.append("--no-profile")
        if self.cold:
            words.append("--cold")
        return shlex.join(words)


def split_values(texts: Iterable[str]) -> tuple[str, ...]:
    """The distinct values of comma-separated lists, in order."""
    values = (value.strip() for text in texts for value in _SEPARATOR.split(text))
    return tuple(dict.fromkeys(value for value in values if value))


def parse_allowed(texts: Iterable[str], known: Sequence[str]) -> tuple[str, ...]:
    """The values of `--allow`, under their usual names."""
    names = [_PRECISION_ALIASES.get(name, name) for name in split_values(map(str.lower, texts))]
    for name in names:
        if name not in known:
            raise unknown_name("precision for --allow:", name, known)
    return tuple(dict.fromkeys(names))


def parse_step_count(steps: str | int | None) -> int | None:
    """The value of `--steps`, if it was given."""
    if steps is None:
        return None
    try:
        return whole_number(_THOUSANDS_SEPARATOR.sub("", str(steps)))
    except ValueError:
        raise UsageError(f"--steps takes a whole number, not {str(steps)!r}") from None


def parse_assignments(texts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Parses `NAME=VALUE,...` options. A name that is given twice gets the values of both."""
    params: dict[str, tuple[str, ...]] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not (name and split_values([values])):
            raise UsageError(f"a parameter is written NAME=VALUE, not {text!r}")
        if "=" in values.partition(",")[2]:
            raise UsageError(f"commas separate the values of one name; use -p twice for {text!r}")
        if number := _THOUSANDS.search(values):
            raise UsageError(
                f"{name}={number[0]} is ambiguous: commas separate the values of a sweep, so write "
                f"one number as {number[0].replace(',', '')}"
            )
        params[name] = split_values([*params.get(name, ()), values])
    return params
