"""All that is concluded from a watched job at one moment."""

from dataclasses import dataclass

from compiletui.profiling.analysis.watch.finding import WatchFinding
from compiletui.profiling.analysis.watch.growth import MemoryGrowth, growths_of, memory_growth
from compiletui.profiling.analysis.watch.out_of_memory import out_of_memory
from compiletui.profiling.analysis.watch.pace import RankPace
from compiletui.profiling.analysis.watch.recompiles import late_recompiles
from compiletui.profiling.analysis.watch.rise import StepRise, rise_of
from compiletui.profiling.analysis.watch.slowdown import slowdowns
from compiletui.profiling.analysis.watch.stalls import stalled
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.watch.watched import WatchedJob


@dataclass(frozen=True)
class JobHealth:
    """A watched job with its findings, the most urgent first."""

    name: str
    job: WatchedJob
    paces: tuple[RankPace, ...]
    """One for each of `job.ranks`."""
    rises: tuple[StepRise, ...]
    growths: tuple[MemoryGrowth, ...]
    findings: tuple[WatchFinding, ...]
    warnings: tuple[Notice, ...]
    rank: int | None = None
    """The one rank whose history is asked for. The findings are always about all ranks."""

    @property
    def shown_pace(self) -> RankPace | None:
        """That of the rank that is asked for, or else of the most urgent finding, or the first."""
        by_rank = {pace.rank.status.rank: pace for pace in self.paces}
        wanted = (self.rank, *(finding.rank for finding in self.findings), *by_rank)
        return next((by_rank[number] for number in wanted if number in by_rank), None)

    @classmethod
    def of(cls, name: str, job: WatchedJob) -> "JobHealth":
        paces = tuple(map(RankPace.of, job.ranks))
        rises = tuple(rise for rise in map(rise_of, paces) if rise)
        growths = tuple(growth for rank in job.ranks for growth in growths_of(rank))
        slow, unexplained = slowdowns(rises)
        findings = (
            *out_of_memory(job, growths),
            *stalled(job),
            *memory_growth(job, growths),
            *slow,
            *late_recompiles(paces),
        )
        warnings = [Notice("not-watched", node.problem) for node in job.nodes if node.problem]
        warnings += [notice for rank in job.ranks for notice in rank.events.warnings]
        warnings = list(dict.fromkeys([*unexplained, *warnings]))
        return cls(name, job, paces, rises, growths, findings, tuple(warnings))
