"""The process that stands between a `ChildProcess` and its owner.

    owner --- keeper --- child --- loader workers, ranks, compilers
                     `-- orphans, which the keeper adopts

So the child's tree is exactly the keeper's descendants, however many children the owner has. The
keeper is never paused. It saves the tree's output, and ends the tree when the owner asks or dies.
It shares the owner's open files, so the owner's locks last until the tree is gone.
"""

import contextlib
import fcntl
import mmap
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compiletui.profiling.capture.process import process_tree, processes
from compiletui.profiling.output.copier import OutputCopier

END_SIGNAL = signal.SIGUSR2
"""Tells a keeper to end its tree."""
SIGNALS = {END_SIGNAL, signal.SIGCHLD, *processes.STOP_SIGNALS}
"""A keeper waits for these, so they must be blocked from its first moment."""


@dataclass(frozen=True)
class Keeper:
    """What a keeper is to run, and the ways in which it answers its owner."""

    function: Callable[[], None]
    log: Path | None
    if_abandoned: Callable[[], None] | None
    owner: int
    exit_pipe: int
    """The child's exit code is written to it."""
    output_tail: mmap.mmap

    def run(self) -> None:
        processes.die_with_parent(END_SIGNAL)
        process_tree.adopt_orphans()
        if os.getppid() == self.owner:
            self._keep()
        if self.if_abandoned and os.getppid() != self.owner:
            self.if_abandoned()

    def _keep(self) -> None:
        printed, printing = os.pipe()
        lifeline, alive = os.pipe()

        def become_the_child() -> None:
            if self.log:
                processes.print_to_descriptor(printing)
            for descriptor in (printed, printing, alive, self.exit_pipe):
                os.close(descriptor)
            _inherit_only(lifeline)
            _end_group_when_closed(lifeline)
            for number in processes.STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            self.function()

        child = processes.fork(become_the_child)
        os.close(printing)
        copier = self.log and OutputCopier(printed, self.log)
        self._wait_for_the_end(child)
        process_tree.kill_descendants()
        if copier:
            copier.finish()
            self.output_tail.write(copier.tail.encode()[-len(self.output_tail) :])

    def _wait_for_the_end(self, child: int) -> None:
        while True:
            number = signal.sigwait(SIGNALS)
            if number == END_SIGNAL:
                return
            if number == signal.SIGCHLD:
                self._reap(child)
            elif os.getppid() == self.owner:
                # To a user, the keeper looks like its owner.
                process_tree.send([self.owner], number)

    def _reap(self, child: int) -> None:
        with contextlib.suppress(ChildProcessError, BrokenPipeError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid == child:
                    os.write(self.exit_pipe, b"%d" % os.waitstatus_to_exitcode(status))


def _inherit_only(descriptor: int) -> None:
    """A program that the child executes gets no other file of ours, such as the run's lock."""
    for entry in Path("/proc/self/fd").iterdir():
        other = int(entry.name)
        with contextlib.suppress(OSError):
            os.set_inheritable(other, other in (0, 1, 2, descriptor))


def _end_group_when_closed(lifeline: int) -> None:
    """Has the kernel kill our process group when the pipe's other end closes.

    That is all that is left to end it when the keeper and the owner are killed together.
    """
    with contextlib.suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
