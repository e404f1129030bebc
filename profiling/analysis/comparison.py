"""Two profiles side by side, with their work matched."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from compiletui.errors import UsageError
from compiletui.profiling import speedup
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.kernels import totals
from compiletui.profiling.analysis.matching import by_name, causes
from compiletui.profiling.analysis.matching.by_source import Matching
from compiletui.profiling.analysis.matching.edits import SourceEdits
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Comparison:
    """Eager against a backend, two backends, one cell in two runs, or two trace files.

    Work is matched by source line where both sides have labels (`matching`). Otherwise it is
    matched by operator, by kernel name or by kernel family (`name_matches`). A profile that has no
    baseline is compared with itself.
    """

    before: Profile
    after: Profile
    across_runs: bool = False
    """Whether the sides come from two processes, between which the source may have been edited."""
    of_versions: bool = False
    """Whether those are two versions of a job, which one run timed in turn."""

    @property
    def profiles(self) -> tuple[Profile, Profile]:
        return self.before, self.after

    @property
    def names(self) -> tuple[str, str]:
        """What messages call the two sides."""
        if self.across_runs and not self.of_versions:
            return "the first run", "the second run"
        if self.after.version:
            return self.before.title, self.after.title
        return self.before.name, self.after.name

    @property
    def traces(self) -> tuple[Trace, Trace]:
        self.require_one_clock()
        return self.before.trace, self.after.trace

    def require_one_clock(self) -> None:
        """Raises UsageError if one side holds GPU time and the other CPU time."""
        before, after = self.before.trace, self.after.trace
        if before.on_gpu != after.on_gpu:
            raise UsageError(
                f"the first trace holds {before.clock} and the second {after.clock}, "
                "which cannot be compared"
            )

    @property
    def by_source(self) -> bool:
        """Whether `matching` is available."""
        return self.before.has_attribution and self.after.has_attribution

    @cached_property
    def matching(self) -> Matching:
        before, after = self.before.attribution, self.after.attribution
        assert self.before.eager is not None
        assert self.after.eager is not None
        eager = self.after.eager.attribution
        if not self.across_runs:
            return Matching(before, after, eager)
        earlier_eager = self._edits.relocate(self.before.eager.attribution)
        return Matching(self._edits.relocate(before), after, eager, earlier_eager)

    @cached_property
    def name_matches(self) -> list[dict[str, "pd.Series[str]"]]:
        """For each side, the `by`, `label` and `shapes` of each row of `timed`."""
        return by_name.match(self.traces, self.family_labels)

    @cached_property
    def family_labels(self) -> list["pd.Series[str]"]:
        """For each side, the comparable kernel family of each row of `timed`."""
        return totals.family_labels(self.traces, [each.families for each in self.profiles])

    @cached_property
    def causes(self) -> list[pd.DataFrame]:
        """For each side, its kernels by kind of work or, without labels, by kernel family."""
        found = [
            causes.by_kind_of_work(profile, self.matching, side)
            if self.by_source
            else causes.by_family(profile, self.family_labels[side])
            for side, profile in enumerate(self.profiles)
        ]
        return causes.merge_small(self.profiles, found)

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each file that the matched work names, as it was when it ran."""
        return _saved_sources(self.after) | (self._edits.old_files if self.across_runs else {})

    def in_second_run(self, location: SourceLocation) -> SourceLocation:
        """Where a line of the first side stands in the second side's source."""
        return self._edits.locate(location) if self.across_runs else location

    def is_edited(self, location: SourceLocation) -> bool:
        return self.across_runs and self._edits.is_edited(location)

    @property
    def same_source(self) -> bool:
        """Whether both sides saved the same source files, under whatever paths."""
        before, after = (set(_saved_sources(side).values()) for side in self.profiles)
        return before == after

    @property
    def shared_gpu(self) -> bool:
        """Whether other processes were on the GPU. They may have been idle."""
        return any(side.shared_gpu for side in self.profiles)

    @cached_property
    def kernels_disturbed(self) -> bool:
        """Whether other processes on the GPU may have stretched either side's kernels."""
        shared = (side for side in self.profiles if side.shared_gpu)
        return not all(side.has_trace and totals.kernels_repeat(side.trace) for side in shared)

    @property
    def paired(self) -> bool:
        """Whether the baseline was timed in alternation with the second side."""
        return self.of_versions or (self.before.is_eager and not self.across_runs)

    @property
    def walls_us(self) -> tuple[float, float] | None:
        """Both sides' wall time per step, whose ratio is the speed-up.

        Within a run, the first is the baseline's at the speed that the host had for the second.
        """
        before, after = wall_time.wall_us(self.before), wall_time.wall_us(self.after)
        if self.paired:
            before = wall_time.eager_wall_us(self.after)
        elif after and (gain := self.speedup):
            before = after * gain.value
        return None if before is None or after is None else (before, after)

    @property
    def speedup(self) -> Speedup | None:
        """Of the second side over the first. None if either is untimed or gave wrong results."""
        if self.of_versions:
            return wall_time.speedup_of(self.after)
        if not self.across_runs:
            return wall_time.speedup_of(self.after, self.before)
        before, after = self.before.timing, self.after.timing
        if not (before and after) or any(p.state.status is not Status.OK for p in self.profiles):
            return None
        return speedup.across(before, after)

    @cached_property
    def _edits(self) -> SourceEdits:
        return SourceEdits(_saved_sources(self.before), _saved_sources(self.after))


def _saved_sources(profile: Profile) -> dict[str, str]:
    eager = profile.eager.texts.sources if profile.eager else {}
    return eager | {file: text for file, text in profile.texts.sources.items() if text}
