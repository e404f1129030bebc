"""The user's command as a running process, on its scratch layer and with its output saved."""

import contextlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from compiletui.profiling.capture.inject import trackers
from compiletui.profiling.capture.process import family, processes
from compiletui.profiling.output.copier import OutputCopier
from compiletui.profiling.records.launch import LAUNCH_VARIABLE, Invocation, LaunchFolder
from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.scratch import kept
from compiletui.profiling.scratch.layer import ScratchLayer

_SITE = Path(__file__).parents[2] / "inject" / "site"
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "KINETO_LOG_LEVEL": "6"}
"""Output appears as it is printed, and our profiler adds none."""
_OTHER_NODES_S = 1.0


class RunningCommand:
    """One run of the command, in the working folder.

    Leaving the `with` block kills every process that it started, and removes its scratch layer.
    """

    def __init__(
        self,
        invocation: Invocation,
        launch: LaunchFolder,
        variables: Mapping[str, str],
        output: Path,
        cache: Path,
        cold: bool = False,
    ) -> None:
        """`variables` are added to the environment. Output is appended to `output`."""
        self._launch = launch
        self.layer: ScratchLayer | None = None
        self.discarded = Discarded()
        """What the command left on its layer. It is known once the `with` block is left."""
        with contextlib.ExitStack() as stack:
            if invocation.layer:
                self.layer = stack.enter_context(ScratchLayer(invocation.layer, cache))
                temporary = self.layer.temporary
            else:
                temporary = Path(stack.enter_context(TemporaryDirectory(prefix="compiletui-")))
            words = list(invocation.arguments)
            environment = _environment(launch, cache, temporary if cold else None) | dict(variables)
            if self.layer:
                environment |= trackers.variables(temporary)
                shared = [launch.run.path, cache, *kept.caches(environment, Path.cwd())]
                words, environment = self.layer.wrap(words, environment, shared)
            self._start(words, environment, output)
            self._folders = stack.pop_all()

    def __enter__(self) -> "RunningCommand":
        return self

    def __exit__(self, *_: object) -> None:
        with self._folders:
            family.kill_descendants(_OTHER_NODES_S if self._launch.other_nodes.exists() else 0.0)
            self._process.wait()
            self._guard.wait()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            os.close(self._alive)
            self._output.finish()
            if self.layer:
                self.discarded = self.layer.discarded()

    def _start(self, words: list[str], environment: dict[str, str], output: Path) -> None:
        self._process = subprocess.Popen(
            words,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        lifeline, self._alive = os.pipe()
        self._guard = processes.guard_group(self._process.pid, lifeline)
        os.close(lifeline)
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            self._output = OutputCopier(pipe.fileno(), output)

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and minus the signal's number if one ended it."""
        return self._process.poll()

    @property
    def output_tail(self) -> str:
        return self._output.tail

    def has_loaded_torch(self) -> bool:
        """Whether any of its processes has torch's library in memory."""
        for pid in family.descendants():
            with contextlib.suppress(OSError):
                if b"libtorch_python" in Path(f"/proc/{pid}/maps").read_bytes():
                    return True
        return False


def _environment(launch: LaunchFolder, cache: Path, empty_cache: Path | None) -> dict[str, str]:
    environment = {**_DEFAULTS, **os.environ}
    if not environment.get("TORCHINDUCTOR_CACHE_DIR"):
        # A killed compile can leave broken files, which only in our own cache we may remove.
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(cache / "inductor")
    if empty_cache:
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(empty_cache / "inductor")
        environment["TRITON_CACHE_DIR"] = str(empty_cache / "triton")
    paths = filter(None, (str(_SITE), os.environ.get("PYTHONPATH")))
    return environment | {"PYTHONPATH": os.pathsep.join(paths), LAUNCH_VARIABLE: str(launch.path)}
