"""What all the moves propose for a script.

A move is any module under `moves/` with a function `propose(job)`. That yields an `Edit` for what
it can write and a `Refusal` for what it must not, and nothing if it does not concern the script.
"""

import importlib
import pkgutil
import traceback
from dataclasses import dataclass, field
from types import ModuleType

from compiletui.profiling.patching import moves
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.records.patches.search import Refusal


@dataclass(frozen=True)
class Offers:
    """Each edit can be applied, with those that it needs."""

    edits: dict[str, Edit] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    _patches: dict[frozenset[str], Patch] = field(default_factory=dict, init=False, repr=False)

    def with_needs(self, name: str) -> list[Edit]:
        """The edit itself comes last."""
        needs = (need for need in self.edits[name].needs if need in self.edits)
        found = [edit for need in needs for edit in self.with_needs(need)]
        return list(dict.fromkeys([*found, self.edits[name]]))

    def patch(self, names: tuple[str, ...]) -> Patch:
        """The order of the names does not matter."""
        edits = {name: edit for name, edit in self.edits.items() if name in names}
        key = frozenset(edits)
        if key not in self._patches:
            self._patches[key] = Patch.of(list(edits.values()))
        return self._patches[key]


def offers_for(job: ScriptJob, package: ModuleType = moves) -> Offers:
    offers = Offers()
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        move = importlib.import_module(found.name)
        if hasattr(move, "propose"):
            _ask(move, job, offers)
    for name, edit in list(offers.edits.items()):
        try:
            offers.patch(tuple(each.name for each in offers.with_needs(name)))
        except CannotEditError as error:
            del offers.edits[name]
            offers.refusals.append(
                Refusal(name, edit.title, str(error), edit.location, edit.answers)
            )
    return offers


def _ask(move: ModuleType, job: ScriptJob, offers: Offers) -> None:
    name = move.__name__.rpartition(".")[2].replace("_", "-")
    try:
        for offer in move.propose(job):
            if isinstance(offer, Edit):
                offers.edits[offer.name] = offer
            else:
                offers.refusals.append(offer)
    except CannotEditError as error:
        offers.refusals.append(Refusal(name, name.replace("-", " "), str(error)))
    except Exception as error:
        # Scripts are endlessly varied, and one move's fault must not cost the user the others.
        traceback.print_exc()
        reason = f"compiletui failed to write it ({type(error).__name__})"
        offers.refusals.append(Refusal(name, name.replace("-", " "), reason))
