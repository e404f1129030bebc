"""What is remembered from one launch to the next."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from compiletui.errors import InputError
from compiletui.folders import home_folder
from compiletui.profiling import backends
from compiletui.profiling.masking import parameters
from compiletui.profiling.records import codec


@dataclass(frozen=True)
class Picked:
    """What was chosen in the picker for the last run."""

    workloads: tuple[str, ...] = ()
    suite: str | None = None
    backends: tuple[str, ...] = backends.DEFAULT
    params: dict[str, tuple[str, ...]] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    """The options of `compiletui run` that were changed, as typed."""
    script: str | None = None
    """The command to record, in place of workloads, with its secrets masked."""

    def without_secrets(self) -> "Picked":
        """A parameter that was given a secret goes back to its default."""
        params = {
            name: values
            for name, values in self.params.items()
            if not any(parameters.is_secret(name, value) for value in values)
        }
        return replace(self, params=params)


@dataclass
class Preferences:
    """The user's theme and last choices, kept in their compiletui folder."""

    theme: str | None = None
    ascii_only: bool | None = None
    """None follows the locale."""
    picked: Picked = field(default_factory=Picked)
    scripts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each folder, the commands that were last recorded in it, with their secrets masked."""

    @classmethod
    def load(cls) -> "Preferences":
        try:
            return codec.load(_path(), cls) or cls()
        except InputError:
            return cls()

    def save(self) -> None:
        # A full or read-only home must not stop a run that is kept elsewhere, or the demo.
        with contextlib.suppress(OSError):
            _path().parent.mkdir(parents=True, exist_ok=True)
            codec.save(_path(), replace(self, picked=self.picked.without_secrets()))


def _path() -> Path:
    return home_folder() / "preferences.json"
