"""The lines of the picker's three lists."""

from dataclasses import dataclass
from enum import Enum, auto

from compiletui.profiling import backends
from compiletui.tui.picker.choice import SETTINGS, Choice
from compiletui.tui.toolkit.drawing.spans import Line, line, width_of
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.rows import Field, ListRows
from compiletui.workloads.catalogue import CATALOGUE
from compiletui.workloads.suites import SUITES

_FOLDED_ABOVE = 7
_SCRIPTS, _OWN, _SUITES = "your scripts", "your models", "suites"
SCRIPT_HINT = (
    "Any command that starts Python, such as python train.py or torchrun. The script needs no "
    "change. It runs until there is enough to stop it, and its writes are thrown away."
)


class EntryKind(Enum):
    """What a line of the picker stands for."""

    GROUP = auto()
    WORKLOAD = auto()
    SUITE = auto()
    NEW_WORKLOAD = auto()
    SCRIPT = auto()
    NEW_SCRIPT = auto()
    BACKEND = auto()
    NEW_BACKEND = auto()
    PARAMETER = auto()
    SETTING = auto()


@dataclass(frozen=True)
class Entry:
    """One line of the picker, with the sentence that describes it."""

    what: EntryKind
    name: str
    row_text: Line
    about: str
    group: str = ""


def rows_of(entries: list[Entry]) -> ListRows[Entry]:
    def draw(row: int, width: int) -> Line:
        entry = entries[row]
        # A wide terminal has room for each description beside its name.
        if width < 48 or not entry.name:
            return entry.row_text
        gap = " " * max(2, column - width_of(entry.row_text))
        return line(*entry.row_text, (gap + entry.about, Style.FAINT))

    column = min(33, max(width_of(entry.row_text) for entry in entries) + 2)
    field = Field("name", "", draw, 10, 500)
    return ListRows(
        entries, [field], lambda e: (e.what, e.name, e.group), lambda e: f"{e.name} {e.group}"
    )


def groups(choice: Choice, own: list[str]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}

    def add(what: EntryKind, name: str, about: str, group: str, ticked: bool) -> None:
        found.setdefault(group, []).append(Entry(what, name, _box(name, ticked), about, group))

    for name in choice.scripts.names:
        add(EntryKind.SCRIPT, name, f"Record {name}", _SCRIPTS, name == choice.script)
    for name in own:
        signature = choice.probe.signatures.get(name)
        about = (signature and signature.error) or "Added by you"
        add(EntryKind.WORKLOAD, name, about, _OWN, name in choice.workloads)
    for each in CATALOGUE.values():
        add(
            EntryKind.WORKLOAD,
            each.name,
            each.description,
            each.group,
            each.name in choice.workloads,
        )
    for suite in SUITES.values():
        add(EntryKind.SUITE, suite.name, suite.description, _SUITES, suite.name == choice.suite)
    return found


def folded_at_first(choice: Choice) -> set[str]:
    return {
        group
        for group, members in groups(choice, []).items()
        if len(members) > _FOLDED_ABOVE
        and not any(m.name in (*choice.workloads, choice.suite) for m in members)
    }


def workload_entries(choice: Choice, own: list[str], folded: set[str]) -> list[Entry]:
    about = "FILE.py[:FUNCTION] returning (model, inputs), or torchvision:, timm: or hf:NAME"
    entries = [
        Entry(EntryKind.NEW_SCRIPT, "", [("+ your own script…", Style.ACCENT)], SCRIPT_HINT),
        Entry(EntryKind.NEW_WORKLOAD, "", [("+ your own model…", Style.ACCENT)], about),
    ]
    for group, members in groups(choice, own).items():
        ticked = sum(member.name in choice.workloads for member in members)
        count = f" {ticked} of {len(members)}" if ticked else f" {len(members)}"
        row_text = line((f"{'+' if group in folded else '-'} {group}", Style.FAINT))
        row_text += [(count, Style.FAINT)] if group in folded else []
        entries.append(
            Entry(EntryKind.GROUP, "", row_text, "Enter folds it; space picks all of it", group)
        )
        entries += [] if group in folded else members
    return entries


def backend_entries(choice: Choice, own: list[str]) -> list[Entry]:
    """A backend with options is listed under the plain one, by its options alone."""
    names = dict.fromkeys([*choice.known_backends(), *own, *choice.backends])
    plain = {name: name.partition("+")[0] for name in names}
    order = list(dict.fromkeys(plain.values()))
    entries = []
    for name in sorted(names, key=lambda name: order.index(plain[name])):
        about = backends.BackendSpec(plain[name]).backend.description
        is_variant = name != plain[name] and plain[name] in names
        shown = f" {name.removeprefix(plain[name])}" if is_variant else name
        about = f"{name}. {about}" if is_variant else about
        row_text = _box(shown, name in choice.backends or name == backends.EAGER)
        if reason := choice.why_unavailable(name):
            about = f"Unavailable: {reason}"
            row_text = [(f"[{'!' if name in choice.backends else '-'}] {shown}", Style.FAINT)]
        entries.append(Entry(EntryKind.BACKEND, name, row_text, about))
    about = "A backend with options, such as inductor+scope=blocks, or FILE.py:FUNCTION"
    return [*entries, Entry(EntryKind.NEW_BACKEND, "", [("+ type one…", Style.ACCENT)], about)]


def option_entries(choice: Choice) -> list[Entry]:
    parameters = choice.parameters()
    column = min(14, max(map(len, [*parameters, *SETTINGS]))) + 1

    def row_text(name: str, value: str, changed: bool) -> Line:
        label = f"{name}{'*' if changed else ''} ".ljust(column)
        return line(label, (value, Style.KEY if changed else Style.FAINT))

    entries = []
    for name, (parameter, *_) in parameters.items():
        value = ",".join(choice.params.get(name, ())) or choice.default(name)
        about = parameter.help or "A parameter of your function"
        entries.append(
            Entry(EntryKind.PARAMETER, name, row_text(name, value, name in choice.params), about)
        )
    for name, setting in choice.offered_settings.items():
        shown = row_text(name, choice.setting(name), name in choice.settings)
        entries.append(Entry(EntryKind.SETTING, name, shown, setting.help))
    return entries


def _box(name: str, ticked: bool) -> Line:
    return (
        line(("[x] ", Style.GOOD), (name, Style.STRONG))
        if ticked
        else line(("[ ] ", Style.FAINT), name)
    )
