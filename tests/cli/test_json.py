"""Under `--format json` every command prints exactly one document, also when it fails."""

import json
import subprocess
import sys

import pytest

from compiletui.profiling.sources import opening
from tests import staging


def test_the_headline_is_the_sentence_above_the_table(command):
    run = staging.finished()
    table = command("report", run.plan.id)[1]
    document = json.loads(command("report", run.plan.id, "--format", "json")[1])
    assert document["headline"] == table.splitlines()[0]
    assert "error" not in document


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("report nowhere --format json", "input", "no such file"),
        ("report nowhere --format=JSON", "input", "no such file"),
        ("record --format json", "usage", "give the command"),
        ("report --format json", "usage", "Missing argument"),
        ("report last --colour --format json", "usage", "No such option"),
        ("diff a b --fail-slower x --format json", "usage", "percentage"),
        ("repotr --format json", "usage", "No such command"),
    ],
)
def test_an_error_is_a_document_too(command, arguments, code, words):
    exit_code, out, err = command(*arguments.split())
    document = json.loads(out)
    assert (exit_code, document["schema"], document["error"]["code"]) == (2, 1, code)
    assert document.keys() == {"schema", "error"}
    assert words in document["error"]["message"]
    assert document["error"]["message"] in err


@pytest.mark.parametrize("separator", [(), ("--",)])
def test_the_recorded_commands_own_format_is_not_ours(command, separator):
    assert command("record", *separator, "no-such-program", "--format", "json")[:2] == (2, "")


def test_an_interruption_and_a_fault_of_ours_have_their_codes(command, monkeypatch, capsys):
    def raising(error):
        def open_source(*_):
            raise error

        monkeypatch.setattr(opening, "open_source", open_source)

    raising(KeyboardInterrupt())
    exit_code, out, _ = command("report", "last", "--format", "json")
    assert (exit_code, json.loads(out)["error"]["code"]) == (130, "interrupted")
    raising(KeyError("x"))
    with pytest.raises(KeyError):
        command("report", "last", "--format", "json")
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "internal"


def test_rows_and_an_error_share_one_document(command):
    before, after = staging.planned(["eager", "inductor"], "never-ran"), staging.finished()
    exit_code, out, _ = command(
        "diff", before.plan.id, after.plan.id, "--fail-slower", "5", "--format", "json"
    )
    document = json.loads(out)
    assert (exit_code, document["error"]["code"]) == (2, "cannot-judge")
    assert document["rows"]


def test_a_fault_of_ours_is_no_answer_and_not_a_no():
    script = "from compiletui.cli import app; app.app = None; app.main()"
    ended = subprocess.run([sys.executable, "-c", script, "list"], capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (2, True)
