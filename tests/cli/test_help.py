"""The help and the manual agree with the commands."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from compiletui.cli.app import app
from compiletui.cli.tasks import TASKS
from compiletui.profiling.views.registry import VIEWS

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands
EXAMPLES = {name: examples for task in TASKS.values() for name, examples in task.items()}


def parse(line):
    """Raises if the command does not take these words. Nothing is run."""
    name, *words = shlex.split(line, comments=True)
    COMMANDS[name].make_context(name, words)


def test_the_help_lists_each_command_under_its_task_with_an_example(command):
    sections = dict(part.split(":\n", 1) for part in command("--help")[1].split("\n\n")[2:])
    assert sorted(name for task in TASKS.values() for name in task) == sorted(COMMANDS)
    for title, task in TASKS.items():
        assert re.findall(r"^  (\w+)", sections[title], re.MULTILINE) == list(task)
        assert re.findall(r"\$ compiletui (\w+)", sections[title]) == list(task)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_ends_on_examples_that_it_takes(command, name):
    shown = re.findall(r"\$ compiletui (.*)", command(name, "--help")[1])
    assert shown == list(EXAMPLES[name])
    for example in shown:
        parse(example)


def test_every_command_that_the_manual_shows_is_taken():
    pages = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", pages, re.MULTILINE | re.DOTALL))
    lines = re.findall(r"^compiletui (\w[^>&\n]*)", blocks, re.MULTILINE)
    assert len(lines) > 30
    for line in lines:
        parse(line)
    assert set(re.findall(r"--view (\w+)", blocks)) <= set(VIEWS)


def test_the_reference_names_every_command_option_and_view():
    reference = "".join((ROOT / "docs" / page).read_text() for page in ("commands.md", "views.md"))
    words = set(re.findall(r"[\w-]+", reference))
    assert set(COMMANDS) | set(VIEWS) <= words
    for command in COMMANDS.values():
        options = [each.opts for each in command.params if each.opts[0].startswith("-")]
        assert [names for names in options if words.isdisjoint(names)] == []
