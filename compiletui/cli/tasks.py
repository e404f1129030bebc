"""`compiletui --help`: the commands, grouped by what a user has come to do, with examples."""

from typing import Any

from typer.core import TyperGroup

TASKS: dict[str, dict[str, tuple[str, ...]]] = {
    "Measure my job": {
        "record": (
            "record -- python train.py",
            "record -b inductor,reduce-overhead -- torchrun --nproc-per-node 2 train.py",
        ),
        "run": ("run model.py --train", "run gpt -p batch=1,4 -b inductor+scope=blocks"),
    },
    "Make it faster": {
        "tune": (
            "tune -- python train.py",
            "tune model.py --train --allow bfloat16",
            "tune --resume last --budget 600",
        ),
        "export": (
            "export last -o faster.patch",
            "export last -o report.html",
            "export last -b eager,inductor -o trace.json.gz",
        ),
    },
    "Check my edit": {
        "compare": (
            "compare -- python train.py",
            "compare --patch faster.patch -- python train.py",
        ),
        "diff": ("diff before after --fail-slower 5", "diff before.json after.json"),
    },
    "Mend compiling": {
        "bisect": ("bisect last",),
        "inspect": ("inspect last -b inductor --kernel gelu",),
    },
    "Watch a long job": {"watch": ("watch -- python train.py", "watch --profile last")},
    "Read a run or a trace": {
        "open": ("open trace.json.gz", "open last"),
        "report": ("report last --view findings", "report trace.json.gz --view idle --format json"),
        "list": ("list runs", "list workloads"),
    },
    "Get started": {"demo": ("demo",), "doctor": ("doctor", "doctor --python ~/project/.venv")},
}
"""Each task's commands. The first example is the one that the list of all commands shows."""

_EXAMPLES = {name: examples for task in TASKS.values() for name, examples in task.items()}


class CommandsByTask(TyperGroup):
    """Lists the commands under their tasks, and ends each command's own help on its examples."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, command in self.commands.items():
            command.epilog = _as_typed(["Examples:", *_example_lines(_EXAMPLES[name])])

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, task in TASKS.items():
            with formatter.section(title):
                for name, examples in task.items():
                    summary = (self.commands[name].help or "").partition("\n\n")[0]
                    formatter.write_dl([(name.ljust(width), summary)])
                    formatter.write_dl([(" " * width, _example_lines(examples)[0])])


def _example_lines(examples: tuple[str, ...]) -> list[str]:
    return [f"$ compiletui {example}" for example in examples]


def _as_typed(lines: list[str]) -> str:
    """A paragraph that begins with a backspace keeps its line breaks in the help."""
    return "\n".join(["\b", *lines])
