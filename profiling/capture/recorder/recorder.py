"""Gathering compile events, provenance, a profile and labels from whatever code runs."""

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import listeners
from compiletui.profiling.capture.hooks.compile_events import CompileLog
from compiletui.profiling.capture.hooks.compile_time.cache_lookups import LookupLog
from compiletui.profiling.capture.hooks.compile_time.progress import ProgressLog
from compiletui.profiling.capture.hooks.compile_time.repeats import RepeatLog
from compiletui.profiling.capture.hooks.kernels.triton import AutotuneLog
from compiletui.profiling.capture.hooks.provenance import ProvenanceLog
from compiletui.profiling.capture.process import pauses
from compiletui.profiling.capture.recorder import listings
from compiletui.profiling.capture.recorder.known_tensors import HeldMemory
from compiletui.profiling.capture.recorder.labeller import Labeller
from compiletui.profiling.capture.recorder.memory import MemoryLog, without_allocations
from compiletui.profiling.capture.recorder.module_paths import ModulePaths
from compiletui.profiling.capture.recorder.profiler import WARM_UP_STEPS, ProfiledSteps
from compiletui.profiling.masking import MASK, signs
from compiletui.profiling.masking.code import masked_generated_code
from compiletui.profiling.records.compilation import Compilation, CompileEvent
from compiletui.profiling.records.labels import Labels, Texts
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.state import CompileProgress

_COMPARED_TEXT = re.compile(r"""(?<=[=!]= )b?('(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?)""")


def _without_compared_text(guard: str) -> str:
    """A guard quotes the text that it expects. Only a plain word, as in `== 'train'`, is kept."""

    def hide(found: re.Match[str]) -> str:
        return found[0] if signs.is_plain_name(found[1][1:-1]) else repr(MASK)

    return _COMPARED_TEXT.sub(hide, guard)


def as_saved(event: CompileEvent) -> CompileEvent:
    named = sources.public_name
    return replace(
        event,
        file=event.file and named(event.file),
        reason=_without_compared_text(event.reason),
        stack=tuple(replace(each, file=named(each.file)) for each in event.stack),
        uncompiled=tuple(replace(each, file=named(each.file)) for each in event.uncompiled),
    )


class LabelledSteps(ProfiledSteps):
    """Profiled steps whose kernels are also marked with their phase, module and source line.

    Their allocations are recorded too. Labelling slows the host, so their times mean nothing.
    """

    def __init__(
        self,
        device: torch.device,
        count: int,
        warm_up: int,
        labeller: Labeller,
        save_code: Callable[[CellFolder, set[str], Labels], None],
        memory: MemoryLog,
    ) -> None:
        super().__init__(device, count, warm_up, memory=True)
        self._labeller, self._save_code, self._memory = labeller, save_code, memory

    def start(self) -> None:
        super().start()
        self._begin_step()

    def step(self) -> None:
        self._labeller.end_step()
        if self.index == self.count - 1:
            self._memory.stop()
        super().step()
        self._begin_step()

    def stop(self) -> None:
        self._labeller.end_step()
        self._memory.stop()
        super().stop()

    def save(self, folder: CellFolder) -> None:
        self._export(folder.labelled_trace, without_allocations)
        self._memory.save(self._profiler, folder)
        files, labels = self._labeller.files(), self._labeller.labels()
        self._save_code(folder, files, labels)
        folder.labels.write(labels)

    def _begin_step(self) -> None:
        if self.index == 0:
            self._memory.start()
        if 0 <= self.index < self.count:
            self._labeller.begin_step()


class Recorder:
    """Records what the compiler and the device do for any code. It never calls that code itself.

    Make it before anything is compiled, since it hears only of later compiles.

        recorder = Recorder()
        recorder.follow_provenance()
        with recorder.label(device, steps=1) as labelled:
            while not labelled.done:
                train_one_batch()
                labelled.step()
        labelled.save(folder)
    """

    def __init__(self, quiet: bool = False) -> None:
        """`quiet` keeps the details of graph breaks out of the process's own output."""
        self.compile_log = CompileLog(quiet, pauses.working_s)
        self._progress = ProgressLog(self.compile_log)
        self._repeats = RepeatLog(self.compile_log)
        self.cache_log = LookupLog(self.compile_log, self._progress)
        self._provenance = ProvenanceLog()
        self._autotuning = AutotuneLog()
        self._sources = sources.SourceFiles()

    def follow_provenance(self) -> None:
        """From now on, notes the modules and lines that each of Inductor's kernels computes."""
        self._provenance.listen()
        listeners.softly(self._autotuning.listen, (), {})

    def save_progress_in(self, folder: CellFolder | None) -> None:
        """From now on, that folder says what is being compiled. Only a compile writes to it."""

        def write(progress: CompileProgress) -> None:
            again = progress.recompiling
            if again and again.cause:
                again = replace(again, cause=_without_compared_text(again.cause))
            if folder:
                with contextlib.suppress(OSError):
                    folder.compile_progress.write(replace(progress, recompiling=again))

        self._progress.listener = write

    def start_again(self) -> None:
        """Forgets all that was compiled. Call it after Dynamo is reset, which reuses its names."""
        self.compile_log.forget()
        self._progress.forget()
        self._repeats.forget()
        self.cache_log.lookups.clear()
        self._provenance.graphs.clear()
        self._provenance.captured.clear()

    def profile(
        self, device: torch.device, steps: int, warm_up: int = WARM_UP_STEPS
    ) -> ProfiledSteps:
        return ProfiledSteps(device, steps, warm_up)

    def label(
        self,
        device: torch.device,
        steps: int,
        warm_up: int = WARM_UP_STEPS,
        modules: Mapping[str, nn.Module] | None = None,
        trained: Iterable[Tensor] = (),
        held: HeldMemory | None = None,
    ) -> LabelledSteps:
        """`modules` names every module by its path. Without it, they are discovered.

        `trained` are tensors that get gradients, other than those modules' parameters.
        """
        paths = ModulePaths(modules)
        labeller = Labeller(self._provenance, paths, trained)
        memory = MemoryLog(device, paths, held or HeldMemory(), labeller.mark_moment)
        return LabelledSteps(device, steps, warm_up, labeller, self._save_code, memory)

    def with_compile_events(self, compilation: Compilation) -> Compilation:
        """Adds the graphs, breaks and recompiles so far, and the phases of its `compile_s`."""
        events = tuple(as_saved(event) for event in self.compile_log.events())
        return replace(
            compilation,
            events=events,
            graph_nodes=sum(event.nodes or 0 for event in events),
            cached_graphs=self.compile_log.cached_graphs(),
            repeated_code=self._repeats.repeated_code(),
            phases_s=self.compile_log.phases(compilation.compile_s or 0.0),
        )

    def _save_code(self, folder: CellFolder, labelled_files: set[str], labels: Labels) -> None:
        folder.texts.write(self._texts(labelled_files))
        listeners.softly(self._save_triton_kernels, (folder, labels), {})

    def _save_triton_kernels(self, folder: CellFolder, labels: Labels) -> None:
        files = {graph.name: graph.file for graph in self._provenance.graphs.values()}
        found = {
            (graph, name): kernel
            for graph, name in dict.fromkeys((site.graph, site.name) for site in labels.sites)
            if (kernel := self._autotuning.find(files.get(graph, ""), name))
        }
        if found:
            folder.triton.write(listings.of_kernels(found))

    def _texts(self, labelled_files: set[str]) -> Texts:
        events = self.compile_log.events()
        files = labelled_files | {event.file for event in events if event.file}
        files |= {event.own_frame.file for event in events if event.own_frame}
        graphs = self._provenance.graphs.values()
        code = {graph.name: masked_generated_code(graph.code) for graph in graphs}
        return Texts(self._sources.texts(sorted(files)), code)
