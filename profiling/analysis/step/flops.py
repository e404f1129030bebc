"""The model's FLOPs in a step, counted from the operators and shapes of eager's labelled step."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.attribution.marks import Marks
from compiletui.profiling.analysis.events import cuda_graphs
from compiletui.profiling.analysis.events.closures import time_in_closure_ns
from compiletui.profiling.analysis.events.operators import host_text
from compiletui.profiling.analysis.events.ranges import named, of_kind, outermost
from compiletui.profiling.analysis.kernels.families import Family, classify
from compiletui.profiling.analysis.kernels.names import short_name
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.roofline import convention
from compiletui.profiling.analysis.roofline.convention import CountedCall
from compiletui.profiling.analysis.roofline.work import OperatorCall
from compiletui.profiling.analysis.step.samples import BatchEvidence, batch_evidence
from compiletui.profiling.records.labels import Labels, Phase
from compiletui.profiling.trace.kinds import AUTOGRAD_NODE, DATA_LOADER, OPTIMIZER_STEP, Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import ancestors, look_up, nearest

TOLERANCE = 0.05
"""A figure that could be off by more than this share is unknown."""
_PYTORCHS_OWN = r"(aten|prims?|profiler|fsdp|_?c10d\w*|_dtensor|gloo|nccl)::|record_param_comms"
_MULTIPLIES = (Family.MATMUL, Family.CONVOLUTION, Family.ATTENTION)
_MOVES_DATA = (Family.TRANSFER, Family.COMMUNICATION)
_SIGNATURE = ("name", "shapes", "dtypes", "strides", "concrete")


@dataclass(frozen=True)
class ModelWork:
    """What a step asks of its model. It is the same on every backend."""

    parts: dict[tuple[Family, str], float] = field(default_factory=dict)
    """FLOPs per step, by the kind of operator and its dtype."""
    unknown: str | None = None
    """Why the FLOPs cannot be counted. There are then no parts."""
    gpus: int = 0
    """How many GPUs this process spreads them over."""
    batch: BatchEvidence = field(default_factory=BatchEvidence)
    steps: int = 0
    """How many steps were counted. A workload has one for each input, up to a limit."""

    @property
    def flops(self) -> float | None:
        return None if self.unknown else sum(self.parts.values())


def model_work(eager: Profile | None) -> ModelWork:
    labels = eager.load_labels() if eager and eager.has_labels else None
    trace = eager.load_labelled_trace() if eager and labels else None
    if eager is None or labels is None or trace is None:
        return ModelWork(unknown="eager has no labelled profile")
    batch, calls = batch_evidence(trace), _counted_calls(trace)
    unknown = _why_uncountable(trace, calls) or _why_untypical(trace, calls, eager.trace)
    if unknown:
        return ModelWork(unknown=unknown, batch=batch)
    parts: dict[tuple[Family, str], float] = {}
    for row in _of_the_model(trace, labels, np.array(list(calls), int)):
        kind = calls[row].family, calls[row].dtype
        parts[kind] = parts.get(kind, 0.0) + calls[row].flops / trace.step_count
    return ModelWork(parts, None, trace.work["device"].nunique(), batch, trace.step_count)


def _counted_calls(trace: Trace) -> dict[int, CountedCall]:
    """By row of `host`. No call is inside another, and on a GPU each one launched a kernel."""
    rows = _library_rows(trace)
    codes = {name: trace.host[name].cat.codes.to_numpy()[rows] for name in _SIGNATURE}
    found: dict[int, CountedCall] = {}
    for positions in pd.DataFrame(codes).groupby(list(codes)).indices.values():
        alike = rows[positions].tolist()
        counted = convention.count(OperatorCall.at(trace, alike[0]))
        if counted:
            found |= dict.fromkeys(alike, counted)
    return found


def _library_rows(trace: Trace) -> Array:
    """The outermost matmuls, convolutions, attention and RNNs.

    Autocast and tensor subclasses record a call twice. Only the inner one has the dtype and the
    shard that ran, so an operator gives way to one of its own name, or to a float8 matmul.
    """
    names, parent = trace.host["name"].cat, trace.host["parent"].to_numpy()
    code = names.codes.to_numpy()
    counts = [convention.counted_family(name) is not None for name in names.categories]
    is_library = np.array(counts, bool)[code] & of_kind(trace, HostKind.OPERATOR)
    rows = np.flatnonzero(is_library)
    outer = nearest(parent, is_library, parent[rows])
    repeats = (code[rows] == look_up(code, outer)) | named(trace, "aten::_scaled_mm")[rows]
    is_library[outer[repeats & (outer != NONE)]] = False
    found = np.unique(outermost(trace, is_library, trace.timed["launch"].to_numpy()))
    found = found[found != NONE]
    return np.asarray(found[~_inside(trace, named(trace, DATA_LOADER), found)])


def _of_the_model(trace: Trace, labels: Labels, rows: Array) -> list[int]:
    """Leaves out the optimizer's calls, and those that recompute activations."""
    marks, start = Marks(trace, labels), trace.host["start_ns"].to_numpy()
    # An optimizer may step inside a backward pass, and its closure may run one.
    parent = trace.host["parent"].to_numpy()
    innermost = nearest(parent, named(trace, f"{OPTIMIZER_STEP}|{AUTOGRAD_NODE}"), rows)
    in_optimizer = look_up(named(trace, OPTIMIZER_STEP), innermost, False)
    may_recompute = _builds_a_temporary_graph(trace, rows)
    found = []
    for position, row in enumerate(rows.tolist()):
        mark = marks.at(start[row])
        phase = mark.phase if mark else Phase.FORWARD
        optimizes = phase is Phase.OPTIMIZER or (phase is Phase.BACKWARD and in_optimizer[position])
        recomputes = mark is not None and mark.own_place and may_recompute[position]
        if not (optimizes or recomputes):
            found.append(row)
    return found


def _builds_a_temporary_graph(trace: Trace, rows: Array) -> Array:
    """Which calls ran inside an autograd node with autograd on, for a graph that ends with it.

    Checkpointing does that. A double backward also turns autograd on, but its graph is run later.
    """
    host = trace.host
    parent, sequence = host["parent"].to_numpy(), host["sequence"].to_numpy()
    start, duration = host["start_ns"].to_numpy(), host["dur_ns"].to_numpy()
    is_node = named(trace, AUTOGRAD_NODE)
    node = nearest(parent, is_node, rows)
    numbered = nearest(parent, sequence != NONE, rows)
    has_autograd = look_up(host["forward_thread"].to_numpy() <= 0, numbered, False)
    last_run = pd.Series(start[is_node]).groupby(sequence[is_node]).max()
    run_at = last_run.reindex(look_up(sequence, numbered), fill_value=NONE).to_numpy()
    return np.asarray(has_autograd & (run_at < look_up(start + duration, node)))


def _why_uncountable(trace: Trace, calls: dict[int, CountedCall]) -> str | None:
    """Work with no formula is taken to be as fast as the rest, which bounds what it could add."""
    if cuda_graphs.replayed(trace).any():
        return "the step replays a CUDA graph, whose operators have no shapes in a profile"
    timed = trace.timed
    is_call = np.zeros(len(trace.host), bool)
    is_call[list(calls)] = True
    launch, durations = timed["launch"].to_numpy(), timed["dur_ns"].to_numpy()
    is_counted = _inside(trace, is_call, launch)
    has_closure = time_in_closure_ns(trace) > 0
    apart = named(trace, f"{DATA_LOADER}|{OPTIMIZER_STEP}") & ~has_closure
    is_apart = _inside(trace, apart, launch)
    rows = _may_multiply(trace, np.flatnonzero(~is_counted & ~is_apart), is_call)
    if durations[rows].sum() <= TOLERANCE * durations[is_counted].sum():
        return None
    callers = host_text(trace, "name", timed["operator"].to_numpy()[rows])
    by_name: Counter[str] = Counter()
    for caller, kernel, duration in zip(
        callers, timed["name"].iloc[rows], durations[rows].tolist(), strict=True
    ):
        by_name[caller or short_name(kernel)] += duration
    return (
        f"work with no formula takes {durations[rows].sum() / durations.sum():.0%} of the "
        f"{trace.clock}, mostly in {by_name.most_common(1)[0][0]}"
    )


def _may_multiply(trace: Trace, rows: Array, is_call: Array) -> Array:
    """Of these rows of `timed`: custom kernels, and PyTorch's own products that have no formula."""
    operator, parent = trace.timed["operator"].to_numpy()[rows], trace.host["parent"].to_numpy()
    families = classify(trace, rows)
    is_custom = ~look_up(named(trace, _PYTORCHS_OWN), operator, False)
    if not trace.on_gpu:
        # There, the own time of an autograd function is its Python.
        is_custom &= look_up(named(trace, r"\w+::"), operator, False)
    # An operator such as `linear` only passes its work on.
    passes_on = ancestors(parent, np.flatnonzero(is_call))
    multiplies = families.isin(_MULTIPLIES).to_numpy() & ~look_up(passes_on, operator, False)
    computes = ~families.isin(_MOVES_DATA).to_numpy()
    return np.asarray(rows[multiplies | (is_custom & computes)])


def _why_untypical(trace: Trace, calls: dict[int, CountedCall], profiled: Trace) -> str | None:
    """The profiled steps are other steps of the same loop, and must do as much.

    They must be countable too: one pause inside a matmul can make all other work look negligible.
    """
    usual_calls = _counted_calls(profiled)
    labelled = sum(call.flops for call in calls.values()) / trace.step_count
    usual = sum(call.flops for call in usual_calls.values()) / profiled.step_count
    if abs(labelled - usual) > TOLERANCE * usual:
        return "the profiled steps differ in their work"
    return _why_uncountable(profiled, usual_calls)


def _inside(trace: Trace, is_range: Array, rows: Array) -> Array:
    parent = trace.host["parent"].to_numpy()
    return np.asarray(nearest(parent, is_range, rows) != NONE)
