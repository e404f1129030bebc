"""A finding, and the evidence that each rule looks at."""

from dataclasses import dataclass, field

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.attribution.model import Attribution
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.backends import SCOPE_OPTIONS, ScopeName
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import Trace
from compiletui.workloads.parameters import Value, with_defaults

WORTH_SAYING = 0.05
"""The least share of a step's time that most rules report."""
CPU_BOUND = 0.25
"""The idle share of a step from which it counts as CPU-bound."""
NOTICEABLE = 0.01
"""The least share of a step's time that is reported when compiling made something slower."""


@dataclass(frozen=True, eq=False)
class KernelGain:
    """What following a finding would do to some kernels, from which a plan predicts the step."""

    action: str
    """An imperative phrase, with no capital or full stop."""
    rows: Array
    """Of `Trace.timed`."""
    share_left: float
    has_fewer_launches: bool = False
    changes_arithmetic: bool = False


@dataclass(frozen=True)
class Finding:
    """One diagnosis: what was seen, what it costs, and what to do about it."""

    code: str
    message: str
    at_stake_us: float | None
    """Per step: the most that this fix could gain by itself. None if unknown, or for a caveat."""
    advice: str
    location: SourceLocation = field(default_factory=SourceLocation)
    candidate: Candidate | None = None
    """What would put the advice to the test. Its parameters are set on top of the cell's own."""
    gain: KernelGain | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a rule looks at: a comparison, whose second side the findings are about."""

    comparison: Comparison

    @property
    def profile(self) -> Profile:
        return self.comparison.after

    @property
    def trace(self) -> Trace | None:
        return self.profile.trace if self.profile.has_trace else None

    @property
    def attribution(self) -> Attribution | None:
        return self.profile.attribution if self.profile.has_attribution else None

    @property
    def wall_us(self) -> float | None:
        return wall_time.wall_us(self.profile)

    @property
    def idle_us(self) -> float | None:
        """The time per step that the GPU waits for the host, other than for data.

        It is taken without the profiler, so a plain trace cannot tell.
        """
        if self.trace is None or self.wall_us is None:
            return None
        return max(self.wall_us - self.data_wait_us - self.profile.totals.busy_us, 0.0)

    @property
    def data_wait_us(self) -> float:
        timing = self.profile.timing
        return wall_time.data_wait_us(timing.backend) if timing else 0.0

    @property
    def ran_no_graph(self) -> bool:
        """Whether Dynamo was asked to compile, and captured nothing."""
        compilation = self.profile.compilation
        return bool(compilation and compilation.dynamo and not self.profile.events(EventKind.GRAPH))

    @property
    def params(self) -> dict[str, Value]:
        return with_defaults(self.profile.plan.params if self.profile.plan else {})

    def weigh(self, rows: Array) -> tuple[float, float]:
        """The time per step of some rows of `trace.timed`, and its share of all."""
        assert self.trace is not None
        durations = self.trace.timed["dur_ns"].to_numpy()
        total = int(durations[rows].sum())
        return self.trace.step_us(total), total / (int(durations.sum()) or 1)

    def location_of(self, rows: Array) -> SourceLocation:
        """The source line that most of these rows' time came from."""
        if self.attribution is None:
            return SourceLocation()
        durations = self.attribution.trace.timed["dur_ns"].to_numpy()[rows]
        return self.attribution.main_line(rows, durations)

    def with_option(self, option: str, value: Value) -> Candidate | None:
        """This cell's backend with an option set, if it takes that option and lacks it."""
        spec = self.profile.backend
        if spec is None or spec.backend.dynamo is None or option in spec.options:
            return None
        if option not in ("dynamic", *SCOPE_OPTIONS) and spec.backend.dynamo != "inductor":
            return None
        return Candidate(spec.with_option(option, value))

    def with_scope(self, scope: ScopeName) -> Candidate | None:
        """This cell's backend with another scope, unless it has that scope or a custom one."""
        spec = self.profile.backend
        if spec is None or spec.backend.dynamo is None or scope in spec.scopes:
            return None
        if not set(spec.scopes) <= set(ScopeName):
            return None
        return Candidate(spec.with_option("scope", scope.value))

    def with_skip(self, module: str) -> Candidate | None:
        """This cell's backend with a module left uncompiled. The root module cannot be."""
        spec = self.profile.backend
        if spec is None or spec.backend.dynamo is None or not module or module in spec.skips:
            return None
        return Candidate(spec.with_skip(module))
