"""The user's command as a running process, with its output saved and its secrets masked."""

import contextlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from compiletui.profiling.capture.process import family, processes
from compiletui.profiling.output.copier import OutputCopier
from compiletui.profiling.records.launch import LAUNCH_VARIABLE, Invocation, LaunchFolder

_SITE = Path(__file__).parents[1] / "site"
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "KINETO_LOG_LEVEL": "6"}
"""Output appears as it is printed, and our profiler adds none."""
_OTHER_NODES_S = 1.0


class RunningCommand:
    """One run of the command. Leaving the `with` block kills every process that it started."""

    def __init__(
        self,
        invocation: Invocation,
        launch: LaunchFolder,
        variables: Mapping[str, str],
        output: Path,
    ) -> None:
        """`variables` are added to the environment. Output is appended to `output`."""
        self._launch = launch
        paths = filter(None, (str(_SITE), os.environ.get("PYTHONPATH")))
        ours = {"PYTHONPATH": os.pathsep.join(paths), LAUNCH_VARIABLE: str(launch.path)}
        self._process = subprocess.Popen(
            invocation.arguments,
            env={**_DEFAULTS, **os.environ, **variables, **ours},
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

    def __enter__(self) -> "RunningCommand":
        return self

    def __exit__(self, *_: object) -> None:
        family.kill_descendants(_OTHER_NODES_S if self._launch.other_nodes.exists() else 0.0)
        self._process.wait()
        self._guard.wait()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        os.close(self._alive)
        self._output.finish()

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
