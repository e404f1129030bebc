"""Finding out more about one kernel of a saved cell, by running that cell again."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from compiletui.errors import InputError, UsageError
from compiletui.profiling.analysis.kernels import lookup
from compiletui.profiling.analysis.kernels.fused_names import parse_fusion
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.jobs.kernels import (
    InspectedKernel,
    InspectedKernels,
    KernelReproducer,
    WantedKernel,
)
from compiletui.profiling.runs.jobs import Relay, run_job
from compiletui.profiling.sources.opening import Source
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.sources.watched import WatchSource
from compiletui.profiling.trace.output import writing
from compiletui.profiling.views.cells import inside
from compiletui.profiling.views.comparison.detail import site_of
from compiletui.profiling.views.table import View
from compiletui.profiling.views.units import duration

T = TypeVar("T")


@dataclass(frozen=True)
class CellKernel:
    """One kernel of one cell of a saved run."""

    profile: CellProfile
    name: str
    """Its whole name in the trace."""

    @classmethod
    def find(cls, source: Source, selection: Selection, text: str) -> "CellKernel":
        """`text` is the kernel's name, or any unambiguous part of it."""
        if not isinstance(source, RunSource | WatchSource):
            raise UsageError("this takes a run, since a trace does not say how to run it again")
        source.run.require_repeatable()
        assert isinstance(source, RunSource)
        source, selection = source.of_selected_rank(selection)
        profile = source.profiles().profile(source.one_cell(selection))
        return cls(profile, lookup.kernel_named(profile.trace, text))

    @property
    def profiled_us(self) -> float:
        """The median time of its calls in the run's profile."""
        timed = self.profile.trace.timed
        return float(timed["dur_ns"][timed["name"] == self.name].median()) / 1e3

    def inspect(self, relay: Relay = lambda _: None) -> View:
        """Reads its counters with Nsight Compute, keeps them in the run, and returns them."""
        profile, file = self.profile, self.profile.cell.folder.counters
        if not profile.trace.on_gpu:
            raise UsageError(f"{profile.title} ran on the CPU, and Nsight Compute needs a GPU")
        if not os.access(file.path.parent, os.W_OK):
            raise InputError(f"cannot keep the counters: {file.path.parent} is read-only")
        found = self._run(
            "inspect", lookup.choose_launches(profile.trace, self.name), InspectedKernel, relay
        )
        others = (each for each in profile.inspected if each.choice.kernel != self.name)
        file.write(InspectedKernels((found, *others)))
        return inside.counters(profile, self.name)

    def reproduce(self, relay: Relay = lambda _: None, real_data: bool = False) -> KernelReproducer:
        """A script that runs and times it alone. The script has been run, and worked."""
        profile = self.profile
        site = site_of(profile, self.name) if profile.has_attribution else None
        code = profile.generated_code.kernel(site) if site and not site.library else None
        if site is None or code is None:
            if parse_fusion(self.name):
                raise UsageError(
                    f"the run did not keep the code of {self.name}; its cell's log says why"
                )
            raise UsageError(
                f"Inductor did not generate {lookup.function_of(self.name)}: it comes from ATen "
                "or a library, so there is no code to put in a script"
            )
        wanted = WantedKernel(site.name, code.text, real_data)
        saved = f"its saved code of {site.name}"
        return self._run("reproduce-kernel", wanted, KernelReproducer, relay, saved)

    def _run(self, job: str, request: object, result: type[T], relay: Relay, *saved: str) -> T:
        run = self.profile.run
        assert run is not None
        if run.rank:
            raise UsageError("only the kernels of rank 0 can be run again; leave out -p rank")
        return run_job(run, self.profile.cell, job, request, result, relay, saved)

    def export(
        self,
        path: Path,
        force: bool = False,
        relay: Relay = lambda _: None,
        real_data: bool = False,
    ) -> list[str]:
        """Writes its reproducer, and returns what to tell whoever is about to pass that on."""
        found = self.reproduce(relay, real_data)
        with writing(path, force=force) as file:
            file.write(found.script.encode())
        clock = self.profile.trace.clock
        data = "Its tensors are random. The kernel's code holds your model's sizes and constants."
        if found.carries:
            data = (
                f"It carries real values from your model or its data: {', '.join(found.carries)}."
            )
        took = f"{duration(found.median_us or 0)} alone, and {duration(self.profiled_us)}"
        return [f"The script ran. The kernel's median {clock} is {took} in the profile.", data]
