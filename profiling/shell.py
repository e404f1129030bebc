"""A user's command as a shell reads it: its words, its program, and the script that it runs."""

import itertools
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling.masking import MASK, command_line

_VARIABLE = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"$`]*["]""")
_SHELL_SYNTAX = re.compile(r"[|&;<>$`*?\n]|(?<![^\s=])~")


def split_command(text: str) -> tuple[str, ...]:
    """The words of a command that was typed as one string."""
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"the command cannot be read: {str(error).lower()}") from None


def parse_command(text: str) -> tuple[str, ...]:
    """As `split_command`, but a command with pipes, variables or `~` is left to bash."""
    text = text.strip()
    words = split_command(text)
    if MASK in text:
        raise UsageError(f"secrets are never saved, so type the real value in place of {MASK}")
    return ("bash", "-c", text) if needs_shell(text) else words


def needs_shell(text: str) -> bool:
    return _SHELL_SYNTAX.search(_QUOTED.sub("", text)) is not None


def check_command(command: Sequence[str]) -> None:
    """Raises if the command's program cannot be started."""
    executable(command)


def executable(command: Sequence[str], directory: str = "") -> tuple[str, ...]:
    """The command as it can be started. Leading `NAME=VALUE` words go through `env`."""
    program = _program_of(command)
    if program is None:
        raise UsageError("the command only sets variables; add the program to run")
    if program != command[0]:
        return ("env", *command)
    if shutil.which(Path(directory, program).absolute() if "/" in program else program):
        return tuple(command)
    shown = command_line.masked([program])[0][0]
    if program.endswith(".py") and Path(program).is_file():
        raise UsageError(f"{shown} is not executable; write `python {shown}`")
    hint = "; give the command as separate words, with no quotes around it" if " " in shown else ""
    raise UsageError(f"command not found: {shown}{hint}")


def script_name(command: Sequence[str]) -> str:
    """What a run calls its workload: the script's file, its module, or else the program."""
    words = _with_inner_words(command)
    python_files = [word for word in words if word.endswith(".py") and "=" not in word]
    modules = [word for flag, word in itertools.pairwise(words) if flag == "-m"]
    shell_files = [word for word in words if word.endswith(".sh")]
    # In `python -m torch.distributed.run -m train`, the last module is the user's.
    by_preference = [*python_files, *reversed(modules), *shell_files]
    name = by_preference[0] if by_preference else _program_of(words)
    return Path(name or "command").name


def _program_of(command: Sequence[str]) -> str | None:
    return next((word for word in command if not _VARIABLE.fullmatch(word)), None)


def _with_inner_words(command: Sequence[str]) -> list[str]:
    """Splits the whole command line that a shell's `-c` takes as one word."""
    words: list[str] = []
    for flag, word in itertools.pairwise(["", *command]):
        if re.fullmatch(r"-\w*c", flag):
            words += re.split(r"[\s;&|]+", word)
        else:
            words.append(word)
    return words
