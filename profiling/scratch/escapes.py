"""Commands that would do their work outside the layer: on another machine, or through a daemon."""

import itertools
import re
import shlex
import shutil
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

IN_PLACE = "--in-place (in_place=True in Python) lets the command write to your files"
SEVERAL_NODES = "the ranks of a job on several nodes could not see each other's files"

_PROGRAMS = {
    **dict.fromkeys(("ssh", "pdsh", "srun", "sbatch", "qsub", "bsub"), "on another machine"),
    **dict.fromkeys(("docker", "podman", "nerdctl", "kubectl"), "in a container"),
    **dict.fromkeys(("tmux", "screen", "systemd-run"), "through a server"),
    "sudo": "as another user",
}
_WRAPPERS = {"env", "nohup", "nice", "time", "timeout", "taskset", "numactl", "setsid", "exec"}
_NODE_COUNT = re.compile(r"(?:--nnodes|--num[-_]nodes|--num[-_]machines)[= ](?:\d+:)?(\d+)")
_ELF_SEGMENTS = struct.Struct("<32xQ14xHH")
_INTERPRETER_SEGMENT = b"\3\0\0\0"


def reason(command: Sequence[str]) -> str | None:
    """Why no layer could hold this command, as far as its words show."""
    program = Path(_program(command)).name
    if program in _PROGRAMS:
        return _runs_elsewhere(program)
    # What follows the script's name is the script's own, and may count the nodes of a graph.
    launcher_words = " ".join(command).partition(".py")[0]
    counts = _NODE_COUNT.findall(launcher_words)
    names_hosts = {"--host", "-host", "-H", "--hostfile", "-hostfile"}.intersection(command)
    starts_ranks = program in ("mpirun", "mpiexec", "deepspeed", "horovodrun")
    if any(int(count) > 1 for count in counts) or (starts_ranks and names_hosts):
        return SEVERAL_NODES
    return None


def static_program(command: Sequence[str]) -> str | None:
    """The command's program, if it is statically linked, so that no library can be preloaded."""
    path = shutil.which(_program(command))
    return Path(path).name if path and _is_static(Path(path)) else None


def write_stand_ins(folder: Path, environment: Mapping[str, str]) -> None:
    """Fills a folder for the front of PATH, so that a script cannot start those programs either."""
    folder.mkdir()
    for name in _PROGRAMS:
        if shutil.which(name, path=environment.get("PATH")):
            message = f"compiletui: error: {_runs_elsewhere(name)}; {IN_PLACE}"
            (folder / name).write_text(f"#!/bin/sh\necho {shlex.quote(message)} >&2\nexit 126\n")
            (folder / name).chmod(0o755)


def _runs_elsewhere(name: str) -> str:
    return (
        f"{name} does its work {_PROGRAMS[name]}, where the scratch layer cannot hold back writes"
    )


def _program(command: Sequence[str]) -> str:
    """The first word, or after a wrapper such as `env` or `nice` the program that it runs."""

    def is_wrapping(word: str) -> bool:
        return Path(word).name in _WRAPPERS or bool(re.match(r"[-\d]|\w+=", word))

    return next(itertools.dropwhile(is_wrapping, command), "")


def _is_static(program: Path) -> bool:
    try:
        with program.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    if not head.startswith(b"\x7fELF") or len(head) < _ELF_SEGMENTS.size:
        return False
    start, size, count = _ELF_SEGMENTS.unpack_from(head)
    return not any(head.startswith(_INTERPRETER_SEGMENT, start + n * size) for n in range(count))
