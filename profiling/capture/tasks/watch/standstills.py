"""Noticing that a rank has stopped going on, and where its threads are."""

import threading
import time
from dataclasses import replace
from types import FrameType

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.engine.ranks import is_in_a_job
from compiletui.profiling.capture.hooks.watching import traffic
from compiletui.profiling.capture.targets.script.reporter import SAVES
from compiletui.profiling.capture.targets.script.stacks import slow
from compiletui.profiling.capture.tasks.watch.places import frames_to
from compiletui.profiling.capture.tasks.watch.rank import LiveRank
from compiletui.profiling.capture.tasks.watch.workers import WorkerReports
from compiletui.profiling.records.watch.events import Standstill, ThreadStack

_SHORTEST_S = 3.0
_USUAL_STEPS = 5
_RENEWAL_S = 2.0
_RENEWAL_SHARE = 0.1
"""A long standstill is renewed ever less often."""
_LONGEST_TICK_S = 1.0
"""A longer gap between two looks means that the whole process was stopped."""
_MOST_THREADS = 8
_COMPILER_FILES = ("/_inductor/compile_fx.py", "/_inductor/runtime/benchmarking.py")


class StandstillWatch:
    """For our own thread."""

    def __init__(self, rank: LiveRank, workers: WorkerReports) -> None:
        self._rank, self._workers = rank, workers
        self.usual_step_s = 0.0
        self._progress, self._since, self._still_s = -1, 0.0, 0.0
        self.open: Standstill | None = None
        self._first_look = (0.0, 0.0)
        """The clock, and the stepping thread's time on a core."""

    def look(self, elapsed_s: float) -> None:
        rank = self._rank
        if rank.progress != self._progress or rank.is_our_turn:
            self._progress, self._since, self._still_s = rank.progress, time.time(), 0.0
            self.end()
            return
        self._still_s += min(elapsed_s, _LONGEST_TICK_S)
        if self._still_s < max(_SHORTEST_S, _USUAL_STEPS * self.usual_step_s):
            return
        pause_s = max(_RENEWAL_S, _RENEWAL_SHARE * self._still_s)
        if self.open is None or time.time() > self.open.seen + pause_s:
            standstill = self._standstill()
            rank.log.add("standstills", standstill, replaces_last=self.open is not None)
            self.open = standstill

    def end(self) -> None:
        if self.open:
            ended = replace(self.open, ended=time.time())
            self._rank.log.add("standstills", ended, replaces_last=True)
            self.open = None

    def _standstill(self) -> Standstill:
        rank, frames = self._rank, slow.running_frames()
        stepping = frames.pop(rank.thread, None)
        codes = [frame.f_code for frame, _ in frames_to(stepping)]
        others = [
            self._stack(thread, frame)
            for thread, frame in frames.items()
            if any(sources.is_users_code(each.f_code.co_filename) for each, _ in frames_to(frame))
        ]
        own = [n for n, code in enumerate(codes) if sources.is_users_code(code.co_filename)]
        last_own = max(own, default=0)
        in_compiler = any(code.co_filename.endswith(_COMPILER_FILES) for code in codes)
        return Standstill(
            rank.steps,
            self._since,
            time.time(),
            self._stack(rank.thread, stepping),
            others=tuple(others[:_MOST_THREADS]),
            workers=self._workers.stacks()[:_MOST_THREADS],
            in_loader=any("/torch/utils/data/" in code.co_filename for code in codes),
            compiling=bool(rank.compiler.depth) or in_compiler,
            saving=any(SAVES.search(code.co_name) for code in codes[last_own:]),
            cpu_share=self._cpu_share() if stepping else 0.0,
            collectives=(traffic.counts() if is_in_a_job() else None) or {},
        )

    def _stack(self, thread: int, frame: FrameType | None) -> ThreadStack:
        names = {each.ident: each.name for each in threading.enumerate()}
        return ThreadStack(names.get(thread, "a thread"), self._rank.places.stack(frames_to(frame)))

    def _cpu_share(self) -> float:
        now = time.monotonic()
        cpu_s = time.clock_gettime(self._rank.thread_clock)
        if self.open is None:
            self._first_look = now, cpu_s
            return 0.0
        return (cpu_s - self._first_look[1]) / (now - self._first_look[0])
