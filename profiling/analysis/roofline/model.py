"""Each kernel's work against the device's measured peaks."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.attribution.labelled_step import library_calls
from compiletui.profiling.analysis.kernels.families import Family, classify
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.roofline import operators, triton
from compiletui.profiling.analysis.roofline.work import OperatorCall, Work, traffic
from compiletui.profiling.records.measurements import DevicePeaks
from compiletui.profiling.trace.model import NONE

_HELPERS = (Family.LAYOUT, Family.TRANSFER, Family.COPY, Family.BOOKKEEPING)


@dataclass(frozen=True)
class CallModel:
    """The work of one call, and the arithmetic that it runs in."""

    work: Work
    arithmetic: str


def by_kernel(profile: Profile) -> pd.DataFrame:
    """By kernel name, over the calls whose bytes and FLOPs can be counted.

    Its columns are calls, total_ns, bytes, flops, floor_ns (the least time that the peaks
    allow), compute_ns (the part of that which arithmetic sets) and formula.
    """
    side, peaks, models = profile.attribution, profile.peaks, call_models(profile)
    timed = side.trace.timed
    rows = []
    for name, duration, labelled_row in zip(
        timed["name"], timed["dur_ns"], side.labelled_row.tolist(), strict=True
    ):
        model = models.get(labelled_row)
        if model is None:
            continue
        work = model.work
        moving_ns = work.bytes / peaks.bytes_per_s * 1e9 if peaks else np.nan
        computing_ns = _computing_ns(model, peaks)
        floor_ns = np.maximum(moving_ns, computing_ns)
        compute_ns = computing_ns if computing_ns > moving_ns else 0.0
        rows.append((name, duration, work.bytes, work.flops, floor_ns, compute_ns, work.formula))
    columns = ["name", "total_ns", "bytes", "flops", "floor_ns", "compute_ns", "formula"]
    calls = pd.DataFrame(rows, columns=columns).sort_values("total_ns", ascending=False)
    groups = calls.groupby("name")
    found = groups[columns[1:-1]].sum(min_count=1).assign(calls=groups.size())
    others = groups["formula"].nunique() - 1
    suffix = [f" (its longest call; it also runs {n} other sizes)" if n else "" for n in others]
    return found.assign(formula=groups["formula"].first().astype(str) + suffix)


def _computing_ns(model: CallModel, peaks: DevicePeaks | None) -> float:
    """Without a measured rate, a matmul's time is unknown, and other arithmetic counts as free."""
    rate = peaks.flops_per_s.get(model.arithmetic) if peaks else None
    if rate:
        return model.work.flops / rate * 1e9
    return np.nan if model.work.tensor_cores else 0.0


def call_models(profile: Profile) -> dict[int, CallModel]:
    """By row of the labelled step, where shapes are recorded even for a CUDA graph's kernels."""
    labelled = profile.attribution.labelled
    trace = labelled.trace
    timed = trace.timed
    families = [Family(name) for name in classify(trace)]
    operator, library = timed["operator"].to_numpy(), library_calls(trace)
    members: dict[int, list[int]] = defaultdict(list)
    for row, call in enumerate(np.where(library != NONE, library, operator).tolist()):
        members[call].append(row)
    members.pop(NONE, None)
    found = {}
    for call_row, rows in members.items():
        call, first = OperatorCall.at(trace, call_row), rows[0]
        site = labelled.units[labelled.unit[first]].site
        if library[first] != NONE:
            # A library's call is several kernels. The longest does the arithmetic.
            main = [row for row in rows if families[row] not in _HELPERS] or rows
            first, work = max(main, key=timed["dur_ns"].__getitem__), operators.of_library(call)
        elif site and not site.library:
            code = profile.generated_code.kernel(site)
            work = triton.of_kernel(call, code.text) if code else None
        else:
            main = [row for row in rows if families[row] is not Family.TRANSFER] or rows
            first = main[0]
            work = operators.of_simple(call, families[first]) if len(main) == 1 else None
            if families[first] is Family.TRANSFER:
                work = _transfer(str(timed["name"].iloc[first]), int(timed["bytes"].iloc[first]))
        if work and work.tensor_cores:
            found[first] = CallModel(work, arithmetic_of(profile, families[first], work.dtype))
        elif work:
            found[first] = CallModel(work, "float64" if work.dtype == "float64" else "float32")
    return found


def arithmetic_of(profile: Profile, family: Family, dtype: str) -> str:
    """In what a matmul, convolution or attention of this dtype runs on that profile's side."""
    compilation = profile.compilation
    if family is Family.ATTENTION:
        # The fused kernels use tensor cores for float32 whatever the flags say.
        allows_tf32 = True
    elif family is Family.CONVOLUTION:
        allows_tf32 = bool(compilation and compilation.tf32_convolution)
    else:
        is_changed = profile.plan is not None and "matmul" in profile.plan.changed_params
        allows_tf32 = is_changed or bool(compilation and compilation.tf32_matmul)
    return "tf32" if dtype == "float32" and allows_tf32 else dtype


def _transfer(name: str, size: int) -> Work | None:
    """A copy within the GPU reads and writes, and a fill only writes. Others cross the bus."""
    if size <= 0 or not ("DtoD" in name or name.startswith("Memset")):
        return None
    passes = 2 if "DtoD" in name else 1
    count, written = traffic([(size, 1)] * passes)
    return Work(count, 0, written)
