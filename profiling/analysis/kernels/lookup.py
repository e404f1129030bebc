"""Finding the kernel that a user names, and its launches within a step."""

import re

import pandas as pd

from compiletui.errors import UsageError, unknown_name
from compiletui.profiling.analysis.kernels.families import Family, family_of
from compiletui.profiling.analysis.kernels.totals import by_kernel
from compiletui.profiling.records.jobs.kernels import LaunchChoice
from compiletui.profiling.trace.model import NONE, Trace, WorkKind

_MOST_LISTED = 6
_MOST_LAUNCHES = 3
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)")


def kernel_named(trace: Trace, text: str) -> str:
    """The whole name of the one kernel whose name, or short name, is or contains `text`."""
    kernels, text = by_kernel(trace), text.strip()
    names = dict(zip(kernels["name"], kernels["short_name"], strict=True))
    # A whole name wins over a longer one that contains it: `..._add_1` over `..._add_12`.
    found = [name for name, short in names.items() if text in (name, short)]
    part = re.compile(re.escape(text), re.IGNORECASE)
    found = found or [n for n, short in names.items() if part.search(n) or part.search(short)]
    if not found:
        raise unknown_name("kernel", text, names.values())
    if len(found) > 1:
        listed = "; ".join(names[name] for name in found[:_MOST_LISTED])
        more = "; ..." if found[_MOST_LISTED:] else ""
        raise UsageError(f"{text!r} is part of {len(found)} kernels' names: {listed}{more}")
    return str(found[0])


def function_of(name: str) -> str:
    """`void at::native::reduce_kernel<512, 1>(Op)` is an instance of `reduce_kernel`."""
    while (shorter := _BRACKETS.sub("", name)) != name:
        name = shorter
    return re.split(r"::|\s", name.strip())[-1]


def choose_launches(trace: Trace, name: str) -> LaunchChoice:
    """Up to three launches of one size, from the first that takes at least the median time.

    Nsight Compute spells template arguments differently from the profiler, so a launch is found by
    counting those of its function. If a step launches `f<1>`, `f<2>`, `f<2>` and `f<1>`, then
    `f<2>` is two launches of `f`, after one.
    """
    if family_of(WorkKind.KERNEL, name) is Family.COMMUNICATION:
        raise UsageError(
            f"{function_of(name)} talks to other ranks, so Nsight Compute would hang in replaying "
            "it alone; the `ranks` view shows what communication costs"
        )
    function = function_of(name)
    steps = [rows for rows in _launches_by_step(trace, function) if (rows["name"] == name).any()]
    if not steps:
        raise UsageError(f"{name} is a copy or a fill, not a kernel, so it has no counters")
    rows = steps[0]
    is_ours = rows["name"] == name
    skip = int((is_ours & (rows["dur_ns"] >= rows["dur_ns"][is_ours].median())).argmax())
    alike = (is_ours & (rows["grid"].astype(str) == str(rows["grid"].iloc[skip]))).iloc[skip:]
    return LaunchChoice(name, function, skip, min(int(alike.cummin().sum()), _MOST_LAUNCHES))


def chosen_launches(trace: Trace, choice: LaunchChoice) -> pd.DataFrame:
    """The rows of `trace.work` that stand where the counted launches do, in every step."""
    steps = _launches_by_step(trace, choice.function)
    rows = [each.iloc[choice.skip : choice.skip + choice.count] for each in steps]
    found = pd.concat(rows) if rows else trace.work.iloc[:0]
    return found[found["name"] == choice.kernel]


def _launches_by_step(trace: Trace, function: str) -> list[pd.DataFrame]:
    work = trace.work
    names = [name for name in work["name"].unique() if function_of(name) == function]
    rows = work[work["name"].isin(names) & (work["kind"] == WorkKind.KERNEL)]
    rows = rows.sort_values("correlation", kind="stable")
    return [each for step, each in rows.groupby("step") if step != NONE or trace.steps.empty]
