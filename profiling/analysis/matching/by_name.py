"""Matching the work of two traces when nothing is known but the traces.

Work is matched by operator and shapes where both sides have operators, and else by kernel. What
fusion or another library has replaced can only be matched by family.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events.operators import host_text
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.kernels.fused_names import parse_fusion
from compiletui.profiling.analysis.kernels.names import fusion_name, make_unique, short_name
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace

_VARYING = re.compile(
    r"0x[\da-f]{6,}"
    r"|(?<![^\W_])(?=[a-z]*\d)(?=\d*[a-z])(?!(?:b?f(?:16|32|64)){2})"  # Not a list of types.
    r"(?:[\da-f]{8,}|[a-z2-7]{32,})(?![^\W_])"  # Hashes.
    r"|\d{1,4}(?=_GLOBAL__N_)|(?<=\)#)\d+"  # Lambdas are numbered by their place in the source.
)
_GENERATED = re.compile(r"^triton_|[Ff]used|_kernel_\d+$")
_COUNTER = re.compile(r"_\d{1,9}(_\d[dce]\w{0,200})?$")
_LAYOUT_COPY = "layout copy (Inductor)"
_MOSTLY = 0.5


def stable_name(name: str) -> str:
    """`name` without the hashes and counters that differ from one run to the next."""
    if fusion := parse_fusion(name):
        return fusion_name(replace(fusion, number=""))
    name = _VARYING.sub("", name)
    return _COUNTER.sub("", name) if _GENERATED.search(name) else name


def match(
    traces: Sequence[Trace], family_labels: Sequence["pd.Series[str]"]
) -> list[dict[str, "pd.Series[str]"]]:
    """Each side's `by`, `label` and `shapes`, by row of `timed`. Equal ones are the same work."""
    described = [_describe(*each) for each in zip(traces, family_labels, strict=True)]
    cases = pd.concat([cases.assign(side=side) for side, (cases, _) in enumerate(described)])
    cases = cases.reset_index(drop=True)

    def on_both(key: str, among: "pd.Series[bool]") -> "pd.Series[bool]":
        first, second = (set(cases[key][among & (cases["side"] == side)]) for side in (0, 1))
        return among & cases[key].isin(first & second)

    # Once one side has fused some of a family, its operators no longer mean the same on both.
    same_fusion = on_both("kernel", cases["fused"])
    by_family = cases["family"].isin(cases["family"][cases["fused"] & ~same_fusion]) & ~same_fusion
    # A memset that an operator launches is matched in the same way as that operator's kernels.
    filling = cases["family"] == Family.TRANSFER
    gone = set(cases["operator"][by_family]) - set(cases["operator"][~by_family & ~filling]) - {""}
    by_family |= filling & cases["operator"].isin(gone)
    by_operator = ~by_family & (cases["operator"] != "") & all(map(_has_operators, traces))
    rest = ~by_family & ~by_operator
    by_family |= on_both("family", rest & ~on_both("kernel", rest))

    kernels = cases["kernel"][~by_family & ~by_operator].unique()
    short = make_unique({name: short_name(name) for name in kernels})
    has_shapes = cases["side"][cases["shapes"] != ""].nunique() == len(traces)
    choices = [by_family, by_operator]
    partly = cases["family"].isin(cases["family"][~by_family])
    family = cases["family"].where(~partly, cases["family"] + " (the rest)")
    keys = {
        "by": np.select(choices, ["family", "operator"], "kernel"),
        "label": np.select(choices, [family, cases["operator"]], cases["kernel"].map(short)),
        "shapes": np.where(by_operator & has_shapes, _comparable_shapes(cases), ""),
    }
    return [
        {
            key: pd.Series(pd.Categorical(values[cases["side"] == side]).take(case))
            for key, values in keys.items()
        }
        for side, (_, case) in enumerate(described)
    ]


def _describe(trace: Trace, family: "pd.Series[str]") -> tuple[pd.DataFrame, Array]:
    """The distinct kinds of work in a trace, and which of them each row of `timed` is."""
    operator = trace.timed["operator"].to_numpy()
    work = pd.DataFrame(
        {
            "kernel": trace.timed["name"],
            "family": family,
            "operator": host_text(trace, "name", operator),
            "shapes": host_text(trace, "shapes", operator),
        }
    )
    case = work.groupby(list(work), observed=True).ngroup().to_numpy(np.int64)
    cases = work.iloc[np.unique(case, return_index=True)[1]].astype(object)
    fused = _each(cases["kernel"], parse_fusion).notna()
    # Inductor names a layout copy after the operators near it, which it does not compute.
    copies_layout = fused & (cases["family"] == Family.LAYOUT)
    names = {}
    for column in ("kernel", "operator"):
        stable = _each(cases[column], stable_name)
        names[column] = stable.mask(copies_layout & (cases[column] != ""), _LAYOUT_COPY)
    return cases.assign(fused=fused, **names), case


def _comparable_shapes(cases: pd.DataFrame) -> list[str]:
    """Tensors only, and without the `out` tensor that Inductor passes where eager passes none."""
    calls = list(zip(cases["side"], cases["operator"], map(_tensors, cases["shapes"]), strict=True))
    seen = set(calls)
    comparable = []
    for side, operator, tensors in calls:
        other = 1 - side
        has_out = len(tensors) > 2 and (other, operator, tensors[:-1]) in seen
        kept = tensors[:-1] if has_out and (other, operator, tensors) not in seen else tensors
        comparable.append(f"[{','.join(kept)}]" if kept else "")
    return comparable


def _tensors(shapes: str) -> tuple[str, ...]:
    inputs = msgspec.json.decode(shapes or "[]")
    listed = inputs if isinstance(inputs, list) else []
    return tuple(msgspec.json.encode(shape).decode() for shape in listed if shape)


def _each(names: "pd.Series[str]", function: Callable[[str], object]) -> "pd.Series[str]":
    return names.map({name: function(name) for name in names.unique()})


def _has_operators(trace: Trace) -> bool:
    """False if only the GPU was recorded, or if a CUDA graph replays most of the kernels."""
    duration = trace.timed["dur_ns"]
    return bool(duration[trace.timed["operator"] != NONE].sum() > _MOSTLY * duration.sum())
