"""A supervised child process: the one way to start something that we watch, pause and end."""

import mmap
import os
import select
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic, Self, TypeVar

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.process import exits, keeper, process_tree, processes
from compiletui.profiling.records import codec

T = TypeVar("T")

_TAIL_BYTES = 2**16
_CANNOT_RUN = 126
_keepers: set[int] = set()


class ChildProcess:
    """A function in a fork, or a command, together with every process that it starts.

    They all die with us, even while paused. Leaving the `with` block kills them. Start it from
    the main thread: Linux takes the end of the starting thread for the end of the parent.
    """

    def __init__(
        self,
        function: Callable[[], None],
        log: Path | None = None,
        if_abandoned: Callable[[], None] | None = None,
    ) -> None:
        """Output is appended to `log`, masked and capped. Without one it goes where ours does.

        If we die first, `if_abandoned` is called in a fork of ours once the processes are gone.
        """
        self.output_tail = ""
        """The end of what went to `log`. It is known after `kill`."""
        self._exit_code: int | None = None
        self._paused: list[int] = []
        self._is_killed = False
        self._tail = mmap.mmap(-1, _TAIL_BYTES)
        self._exit_pipe, writing = os.pipe()
        kept = keeper.Keeper(function, log, if_abandoned, os.getpid(), writing, self._tail)
        process_tree.adopt_orphans()
        blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, keeper.SIGNALS)
        try:
            self._keeper = processes.fork(kept.run)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
            os.close(writing)
        _keepers.add(self._keeper)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def fileno(self) -> int:
        """For `select`. It becomes readable when the child exits."""
        return self._exit_pipe

    @property
    def exit_code(self) -> int | None:
        """None while the child itself runs, and minus the signal's number if one ended it."""
        return self.wait(0)

    def wait(self, timeout_s: float | None = None) -> int | None:
        """The exit code, or None if the time ran out first."""
        if self._exit_code is None and select.select([self], [], [], timeout_s)[0]:
            message = os.read(self._exit_pipe, 16)
            if message:
                self._exit_code = int(message)
            else:
                self.kill()  # The keeper has died.
        return self._exit_code

    def pids(self) -> list[int]:
        """The child and all that it has started, orphans included."""
        if self._is_killed:
            return []
        return process_tree.descendants(self._keeper)

    @property
    def is_paused(self) -> bool:
        return bool(self._paused)

    def pause(self) -> None:
        if not (self._paused or self._is_killed):
            self._paused = process_tree.freeze(self._keeper)

    def resume(self) -> None:
        # Children go first, so that no parent finds its child stopped.
        process_tree.send(reversed(self._paused), signal.SIGCONT)
        self._paused = []

    def kill(self) -> None:
        """Returns once all its processes have gone, and their output is saved."""
        if self._is_killed:
            return
        self._is_killed, self._paused = True, []
        os.kill(self._keeper, keeper.END_SIGNAL)
        os.kill(self._keeper, signal.SIGCONT)
        _, keeper_status = os.waitpid(self._keeper, 0)
        _keepers.remove(self._keeper)
        if self._exit_code is None:
            self._exit_code = int(os.read(self._exit_pipe, 16) or -signal.SIGKILL)
        os.close(self._exit_pipe)
        with self._tail:
            self.output_tail = self._tail.read().rstrip(b"\0").decode(errors="replace")
        if keeper_status:
            process_tree.kill_descendants(spared=_keepers)  # We have inherited its tree.
        if os.WIFSIGNALED(keeper_status):
            # Whoever killed it took it for us, so we stop too.
            signal.raise_signal(signal.SIGTERM)


def executing(
    words: Sequence[str],
    environment: Mapping[str, str],
    directory: Path | None = None,
    stdin: int | None = None,
    stdout: int | None = None,
) -> Callable[[], None]:
    """The function that makes a `ChildProcess` run a command. By default it has no input."""

    def execute() -> None:
        os.dup2(os.open(os.devnull, os.O_RDONLY) if stdin is None else stdin, 0)
        if stdout is not None:
            processes.print_to_descriptor(stdout)
        # Python ignores these two, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.chdir(directory or ".")
            os.execvpe(words[0], list(words), environment)
        except OSError as error:
            os.write(2, os.fsencode(f"compiletui: cannot run {words[0]}: {error.strerror}\n"))
            processes.leave(_CANNOT_RUN)

    return execute


class NoAnswerError(CompiletuiError):
    """A forked call crashed or hung. The message goes on from a subject: "exited with code 3"."""


class ForkedCall(Generic[T]):
    """A call that may crash or hang, and so is made in a child. It returns a record."""

    def __init__(self, function: Callable[[], T], kind: type[T]) -> None:
        self._kind = kind
        self._answer = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - `result` closes it

        def call() -> None:
            self._answer.write(codec.encode(function()))

        self._child = ChildProcess(call)

    def result(self, timeout_s: float) -> T:
        with self._answer, self._child:
            code = self._child.wait(timeout_s)
            self._answer.seek(0)
            answer = self._answer.read()
        if code is None:
            raise NoAnswerError(f"took over {timeout_s:g} s")
        if code or not answer:
            raise NoAnswerError(exits.describe_exit(code))
        return codec.decode(self._kind, answer)
