"""A cell's kernels, with how far each is from what the device can do."""

from dataclasses import replace

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.roofline import model
from compiletui.profiling.records.measurements import DevicePeaks
from compiletui.profiling.views import units
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces import kernels

OVER_THE_LIMIT = "cache?"
"""The `bound` of a kernel that seems faster than the device can be."""
_IMPLAUSIBLE = 1.1
_OWN = {column.name: column for column in kernels.COLUMNS}

COLUMNS = (
    _OWN["step_us"],
    replace(_OWN["share"], brief=False),
    _OWN["step_calls"],
    _OWN["calls"],
    Column("achieved", Kind.TEXT, "achieved", "The rate of whichever bounds it: bytes or FLOPs."),
    Column("of_limit", Kind.SHARE, "of limit", "The least possible time over its time."),
    Column(
        "headroom_us", Kind.MICROS, "headroom", "Per step, what running at the limit would save."
    ),
    Column(
        "bound", Kind.TEXT, "bound", "memory or compute; `cache?` marks over 110% of the limit."
    ),
    Column("bytes", Kind.BYTES, "bytes", "The least that a call reads and writes.", brief=False),
    Column("flops", Kind.NUMBER, "FLOPs", "The arithmetic of a call.", brief=False),
    Column("bytes_per_s", Kind.NUMBER, "B/s", "Bytes over time.", brief=False),
    Column("flops_per_s", Kind.NUMBER, "FLOP/s", "FLOPs over time.", brief=False),
    Column("formula", Kind.TEXT, "formula", "How its work was counted.", brief=False),
    replace(_OWN["family"], brief=False),
    _OWN["short_name"],
    _OWN["name"],
)


def headroom(profile: Profile) -> View:
    """The row of a kernel whose bytes and FLOPs cannot be counted is left blank."""
    trace = profile.trace
    plain = kernels.kernels(trace)
    modelled = model.by_kernel(profile).astype({"total_ns": float})
    time, floor = modelled["total_ns"].replace(0, np.nan), modelled["floor_ns"].astype(float)
    of_limit = floor / time
    computes = modelled["compute_ns"] * 2 > floor
    figures = pd.DataFrame(
        {
            "bytes": modelled["bytes"] / modelled["calls"],
            "flops": modelled["flops"] / modelled["calls"],
            "bytes_per_s": modelled["bytes"] / time * 1e9,
            "flops_per_s": modelled["flops"] / time * 1e9,
            "of_limit": of_limit,
            "headroom_us": trace.step_us((time - floor).clip(lower=0)).where(
                of_limit <= _IMPLAUSIBLE
            ),
            "formula": modelled["formula"],
        }
    )
    bound = computes.map({True: "compute", False: "memory"}).where(floor.notna())
    figures["bound"] = bound.mask(of_limit > _IMPLAUSIBLE, OVER_THE_LIMIT)
    rates = zip(figures["flops_per_s"], figures["bytes_per_s"], computes, strict=True)
    figures["achieved"] = [
        units.rate(flops, "FLOP/s") if is_compute else units.rate(moved, "B/s")
        for flops, moved, is_compute in rates
    ]
    caption = f"{plain.caption}. {describe_peaks(profile.peaks)}"
    return View.of(
        "headroom", COLUMNS, plain.frame.join(figures, on="name"), caption, plain.warnings
    )


def describe_peaks(peaks: DevicePeaks | None) -> str:
    if peaks is None:
        return "No limits were measured"
    rates = (f"{name} {units.rate(rate, 'FLOP/s')}" for name, rate in peaks.flops_per_s.items())
    return f"Measured limits: {units.rate(peaks.bytes_per_s, 'B/s')}, {', '.join(rates)}"
