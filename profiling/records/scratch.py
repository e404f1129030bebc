"""The kinds of scratch layer, and what a command left on one."""

from dataclasses import dataclass
from enum import StrEnum

from compiletui.nouns import counted
from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.notice import Notice


class LayerKind(StrEnum):
    """How a command's writes are kept from the user's files, the best way first."""

    LIBRARY = "preloaded library"
    """It needs a C compiler and no privilege, but cannot hold a statically linked program."""
    OVERLAY = "overlay"
    """It needs the right to mount, and slows a loader of tiny files by about 5%."""
    USER_OVERLAY = "overlay in a user namespace"
    """It cannot rename the user's folders, or change files that have another owner or group."""


@dataclass(frozen=True)
class Discarded:
    """What a command did to files, which was thrown away with its layer."""

    written: int = 0
    written_names: tuple[FreeText, ...] = ()
    """The first few. Those in the working folder come first, and then the largest."""
    removed: int = 0
    """How many of the user's files and folders it deleted or renamed."""
    removed_names: tuple[FreeText, ...] = ()
    static_programs: tuple[str, ...] = ()
    """The programs that it started which the preloaded library could not enter."""

    @property
    def notices(self) -> tuple[Notice, ...]:
        changes = []
        if self.written:
            changes.append(f"wrote {_listed(self.written, self.written_names)}")
        if self.removed:
            changes.append(f"deleted or renamed {_listed(self.removed, self.removed_names)}")
        found = []
        if changes:
            message = f"the command {' and '.join(changes)}; all of that was thrown away"
            found.append(Notice("writes-discarded", message))
        if self.static_programs:
            message = (
                f"the command ran {', '.join(self.static_programs)}; on this machine a statically "
                "linked program does not see the scratch layer, and is killed if it writes"
            )
            found.append(Notice("static-program", message))
        return tuple(found)


def _listed(count: int, names: tuple[str, ...]) -> str:
    if count == len(names):
        return ", ".join(names)
    return f"{counted(count, 'file')} ({', '.join(names)}, ...)"
