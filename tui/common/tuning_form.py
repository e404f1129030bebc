"""The form that starts a tuning: how long it may search, and what it may change."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from compiletui.nouns import capitalized
from compiletui.profiling.tuning.request import DEFAULT_BUDGET_S, TuneRequest, goal_of, parse_budget
from compiletui.tui.toolkit.app import BaseApp
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.prompt import Prompt

# Each field's default as it is shown, and what it means.
_FIELDS = {
    "budget": (f"{DEFAULT_BUDGET_S:g}", "seconds that the whole search may take"),
    "allow": ("none", "what else to try: tf32,bfloat16,float16,freezing"),
    "max-memory": ("any", "the most that a candidate may need, as in 40GiB"),
    "steps": ("many", "minimise compile time plus this many steps"),
}
_OF_A_SCRIPT = {"allow": ("none", "lower precisions to try: tf32,bfloat16,float16")}


class TuningForm:
    """A menu that opens again after each change, until the user starts the tuning or closes it."""

    def __init__(
        self, app: BaseApp, request: TuneRequest, start: Callable[[TuneRequest], None]
    ) -> None:
        """`request` says what to tune. It raises at once if that cannot be tuned."""
        request.check()
        self._app, self._base, self._start = app, request, start
        self._typed: dict[str, str] = {}
        self._fields = (_FIELDS | _OF_A_SCRIPT) if request.command else _FIELDS

    def show(self) -> None:
        request = self._request(self._typed)
        about = (
            "find a patch; the script runs for each trial"
            if request.command
            else "find the fastest correct way to compile"
        )
        options = [Option("start", partial(self._start, request), about)]
        options += [
            Option(name, partial(self._ask, name), meaning, key=self._typed.get(name) or default)
            for name, (default, meaning) in self._fields.items()
        ]
        self._app.show(Menu("Tune", options, f"$ {request.command_line()}"))

    def _request(self, typed: dict[str, str]) -> TuneRequest:
        goal = goal_of(
            [typed.get("allow", "")], typed.get("max-memory") or None, typed.get("steps") or None
        )
        request = replace(self._base, budget_s=parse_budget(typed.get("budget")), goal=goal)
        request.check()
        return request

    def _ask(self, name: str) -> None:
        def accept(text: str) -> None:
            self._typed[name] = text
            self.show()

        meaning = self._fields[name][1]
        self._app.show(
            Prompt(
                name,
                f"{capitalized(meaning)}. Leave it empty for the default.",
                accept,
                text=self._typed.get(name, ""),
                check=lambda text: self._request(self._typed | {name: text}),
            )
        )
