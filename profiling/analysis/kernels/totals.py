"""A trace's timed work, added up by kernel and by family."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.kernels.families import Family, classify, families_fused_in
from compiletui.profiling.analysis.kernels.fused_names import parse_fusion
from compiletui.profiling.analysis.kernels.names import fusion_name, make_unique, short_name
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import Trace

_REPEATS_WITHIN = 1.03
"""A GPU that nothing else uses gives 1.01 to 1.02, and a busy neighbour up to 1.8."""


def by_kernel(trace: Trace, rows: Array | slice = slice(None)) -> pd.DataFrame:
    """Rows of `timed` by name, longest first.

    Its columns are name, short_name, family, calls, total_ns, min_ns and max_ns. A kernel that
    serves several families is filed under the one that it spent longest in.
    """
    work = trace.timed[["name", "dur_ns"]].iloc[rows].assign(family=classify(trace, rows).array)
    parts = _add_up(work, ["name", "family"]).astype({"family": str})
    kernels = (
        parts.sort_values(["total_ns", "family"], ascending=False)
        .groupby("name", as_index=False, observed=True)
        .agg(
            family=("family", "first"),
            calls=("calls", "sum"),
            total_ns=("total_ns", "sum"),
            min_ns=("min_ns", "min"),
            max_ns=("max_ns", "max"),
        )
        .astype({"name": str})
    )
    families = zip(kernels["name"].tolist(), kernels["family"].tolist(), strict=True)
    short = make_unique({name: short_name_in_family(name, family) for name, family in families})
    kernels["short_name"] = list(short.values())
    return kernels.sort_values(["total_ns", "name"], ascending=[False, True], ignore_index=True)


def _add_up(work: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    durations = work.groupby(keys, observed=True)["dur_ns"]
    return durations.agg(calls="size", total_ns="sum", min_ns="min", max_ns="max").reset_index()


def kernels_repeat(trace: Trace) -> bool:
    """Whether each launch takes about as long in every step, as it does on an undisturbed GPU."""
    work = trace.timed
    launch = work.groupby(["step", "name"], observed=True).cumcount()
    fastest = work.groupby([work["name"], launch], observed=True)["dur_ns"].transform("min")
    return trace.step_count > 1 and work["dur_ns"].sum() <= _REPEATS_WITHIN * fastest.sum()


def short_name_in_family(name: str, family: str) -> str:
    """The short name of a kernel of that family. Inductor's names hide its layout copies."""
    if family == Family.LAYOUT and (fusion := parse_fusion(name)):
        return fusion_name(fusion, doing="layout copy")
    return short_name(name)


def family_labels(
    traces: Sequence[Trace], families: Sequence["pd.Series[str]"]
) -> list["pd.Series[str]"]:
    """For each trace, a label for each row of `timed`, such that the traces can be compared.

    Families that one kernel fuses share a label, such as "norm, pointwise". Listed apart, they
    would show the activation after a batch norm as having become free.
    """
    together = {family: {family} for family in Family}
    for trace, family in zip(traces, families, strict=True):
        for name in trace.timed["name"][family != Family.LAYOUT].unique():
            joined = {each for fused in families_fused_in(name) for each in together[fused]}
            together |= dict.fromkeys(joined, joined)
    labels = [", ".join(f for f in Family if f in together[family]) for family in Family]
    codes, distinct = pd.factorize(np.array(labels, object))
    return [
        pd.Series(pd.Categorical.from_codes(codes[family.cat.codes], pd.Index(distinct)))
        for family in families
    ]
