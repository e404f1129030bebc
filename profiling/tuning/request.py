"""What a user asks to tune."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from compiletui.errors import UsageError
from compiletui.profiling.masking import command_line
from compiletui.profiling.records.tuning import FREEZING, Goal
from compiletui.profiling.runs import protection
from compiletui.profiling.runs.request import parse_allowed, parse_step_count, split_values

DEFAULT_BUDGET_S = 300.0
_ALLOWABLE = ("tf32", "bfloat16", "float16", FREEZING)
_SIZE = re.compile(r"(?P<number>\d+\.?\d*|\.\d+)\s*(?:(?P<prefix>[kmgt])(?P<unit>ib?|b)?|b)?")
_SMALLEST_BARE_SIZE = 1024


@dataclass(frozen=True)
class TuneRequest:
    """The arguments of `compiletui tune`, whether they came from the CLI, Python or the TUI."""

    workload: str | None = None
    command: tuple[str, ...] = ()
    params: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each parameter's value, as typed. `--train` is `mode=train`."""
    budget_s: float | None = None
    """None means the default, or on resuming the budget that the tuning had."""
    goal: Goal = field(default_factory=Goal)
    step_at: str | None = None
    device: str | None = None
    python: str | None = None
    out: str | None = None
    resume: str | None = None
    without: tuple[str, ...] | None = None
    """On resuming: the edits to leave out of the patch, in place of any left out before.

    If it is given, the rest is checked and nothing new is tried.
    """
    objects: str | None = None
    """The copy that holds a `live:` workload, as in `Plan`."""
    compiler: str = "inductor"
    """No flag sets this or the next. They let tests avoid long compiles and long timings."""
    timing_s: float | None = None

    def check(self) -> None:
        """Raises for any mistake that can be found without importing torch."""
        if self.budget_s is not None and not 0 < self.budget_s < math.inf:
            raise UsageError("--budget must be a number of seconds above 0")
        if self.goal.steps is not None and self.goal.steps < 1:
            raise UsageError("--steps must be at least 1")
        if self.resume is not None:
            if self != TuneRequest(
                resume=self.resume, budget_s=self.budget_s, without=self.without
            ):
                raise UsageError(
                    "--resume goes on with the saved choices, so takes only --budget and --without"
                )
            return
        if self.without is not None:
            raise UsageError(
                "--without leaves an edit out of a tuning's patch, so it needs --resume"
            )
        if bool(self.workload) == bool(self.command):
            raise UsageError("name one workload, or give a command after --")
        for name, values in self.params.items():
            if len(values) != 1:
                raise UsageError(f"a tuning takes one value of {name}, not {','.join(values)}")
        if self.command:
            self._check_for_command()
        elif self.step_at:
            raise UsageError("--step-at is for a command; a workload's step is its callable")

    def command_line(self) -> str:
        """The command line that makes this same request, with its secrets masked."""
        if not self.command:
            return self.own_command()
        return f"{self.own_command()} -- {command_line.masked_text(self.command)}"

    def own_command(self) -> str:
        """The command line without the user's command."""
        words = ["compiletui", "tune", *([self.workload] if self.workload else [])]
        for name, values in self.params.items():
            words += ["-p", f"{name}={','.join(values)}"]
        options = {
            "--budget": self.budget_s and f"{self.budget_s:g}",
            "--allow": ",".join(self.goal.allow),
            "--max-memory": self.goal.max_memory_bytes and f"{self.goal.max_memory_bytes}B",
            "--steps": self.goal.steps,
            "--step-at": self.step_at,
            "--device": self.device,
            "--python": self.python,
        }
        words += [str(word) for option in options.items() if option[1] for word in option]
        if self.command and protection.is_in_place():
            words.append("--in-place")
        return shlex.join(words)

    def _check_for_command(self) -> None:
        given = {"-p or --train": self.params, "--device": self.device, "--python": self.python}
        for flag, value in given.items():
            if value:
                raise UsageError(f"a command makes that choice itself, so it takes no {flag}")
        if FREEZING in self.goal.allow:
            raise UsageError(
                "--allow freezing is for a workload: a few steps cannot show that a script never "
                "loads weights again. Time it with `record -b inductor+freezing=true`"
            )


def parse_edits(texts: Iterable[str] | None) -> tuple[str, ...] | None:
    """The names after `--without`. An empty text takes every edit back."""
    if texts is None:
        return None
    return split_values(texts)


def goal_of(allow: Iterable[str], max_memory: str | int | None, steps: str | int | None) -> Goal:
    """The goal that `--allow`, `--max-memory` and `--steps` describe."""
    names = parse_allowed(allow, _ALLOWABLE)
    limit = None if max_memory is None else parse_size(str(max_memory))
    return Goal(names, limit, parse_step_count(steps))


def parse_budget(text: str | None) -> float | None:
    """The seconds that were typed, with or without an `s`, or None for no text."""
    if not text:
        return None
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise UsageError(f"--budget must be a number of seconds above 0, not {text!r}")
    return seconds


def parse_size(text: str) -> int:
    """The bytes in a size. `40GB` is decimal, and `40GiB` and `40G` are binary."""
    found = _SIZE.fullmatch(text.strip().lower())
    if found is None or not float(found["number"]):
        raise UsageError(f"--max-memory takes a size above 0, such as 40GiB or 500MB, not {text!r}")
    number = float(found["number"])
    if found["prefix"] is None:
        if number < _SMALLEST_BARE_SIZE and found[0] == found["number"]:
            raise UsageError(f"--max-memory {text} has no unit; write {text}GiB, for example")
        return math.ceil(number)
    base = 1000 if found["unit"] == "b" else 1024
    return math.ceil(number * math.pow(base, "kmgt".index(found["prefix"]) + 1))


def with_training(params: Mapping[str, tuple[str, ...]], train: bool) -> dict[str, tuple[str, ...]]:
    """Applies the `--train` flag, which is short for `-p mode=train`."""
    modes = {"mode": split_values([*params.get("mode", ()), "train"])} if train else {}
    return {**params, **modes}
