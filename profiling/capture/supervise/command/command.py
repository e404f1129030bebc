"""The user's command as a running process, on its scratch layer and with its output saved."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from compiletui.errors import UsageError
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.capture.inject import trackers
from compiletui.profiling.capture.process import bytecode
from compiletui.profiling.capture.process.child import ChildProcess, executing
from compiletui.profiling.records.launch import LAUNCH_VARIABLE, Invocation, LaunchFolder
from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.scratch import kept
from compiletui.profiling.scratch.layer import ScratchLayer

_SITE = Path(__file__).parents[2] / "inject" / "site"
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "KINETO_LOG_LEVEL": "6"}
"""Output appears as it is printed, and our profiler adds none."""
_OTHER_NODES_S = 1.0


class RunningCommand(ChildProcess):
    """One run of the command, in the working folder. Any number may be alive at once.

    `kill` also removes its scratch layer.
    """

    def __init__(
        self,
        invocation: Invocation,
        launch: LaunchFolder,
        variables: Mapping[str, str],
        output: Path,
        cache: Path,
        cold: bool = False,
        given: Sequence[FileEdit] = (),
    ) -> None:
        """`variables` are added to the environment. Output is appended to `output`.

        The command sees the `given` files in place of the user's, which takes a layer.
        """
        if given and not invocation.layer:
            raise UsageError(
                "other versions of files need a scratch layer, so leave out --in-place"
            )
        self._launch = launch
        self.layer: ScratchLayer | None = None
        self.discarded = Discarded()
        """What the command left on its layer. It is known after `kill`."""
        with contextlib.ExitStack() as stack:
            if invocation.layer:
                self.layer = stack.enter_context(ScratchLayer(invocation.layer, cache, given))
                temporary = self.layer.temporary
            else:
                temporary = Path(stack.enter_context(TemporaryDirectory(prefix="compiletui-")))
            words = list(invocation.arguments)
            environment = _environment(launch, cache, temporary if cold else None) | dict(variables)
            environment[bytecode.FOLDER_VARIABLE] = str(temporary / "bytecode")
            if self.layer:
                environment |= trackers.variables(temporary)
                shared = [launch.run.path, cache, *kept.caches(environment, Path.cwd())]
                words, environment = self.layer.wrap(words, environment, shared)
            super().__init__(executing(words, environment), output, if_abandoned=stack.close)
            self._folders = stack.pop_all()

    def kill(self) -> None:
        if self._is_killed:
            return
        with self._folders:
            if self._launch.other_nodes.exists():
                # Every node freezes its ranks before any is killed, so that none sees another die.
                self.pause()
                time.sleep(_OTHER_NODES_S)
            super().kill()
            if self.layer:
                self.discarded = self.layer.discarded()

    def has_loaded_torch(self) -> bool:
        """Whether any of its processes has torch's library in memory."""
        for pid in self.pids():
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
