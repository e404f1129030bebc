"""`compiletui compare` and `compiletui.compare`, with a staged result for a supervisor."""

import json
import shlex
import sys

import pytest

import compiletui
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.scratch import LayerKind
from compiletui.profiling.runs import protection, recording, starting, store
from compiletui.profiling.sources.runs import source_of
from compiletui.profiling.views.formats import Format, render
from tests import staging as backends
from tests.versions import staging
from tests.versions.repositories import committed, write
from tests.versions.staging import FAILED, PASSED, SKIPPED

PYTHON = shlex.quote(sys.executable)
JOB = ("--", sys.executable, "train.py")
SECRET = "hf_" + "aB3dE6gH9j" * 4


@pytest.fixture
def repo(tmp_path, monkeypatch):
    folder = committed(tmp_path / "repo", {"train.py": "first_source\n"})
    write(folder, {"train.py": "second_source\n"})
    monkeypatch.chdir(folder)
    monkeypatch.setattr(protection.choosing, "choose", lambda *_: LayerKind.LIBRARY)
    return folder


@pytest.fixture
def supervisor(monkeypatch, repo):
    """Holds what the supervisor was given, and says how the run is to end."""
    seen = {"ending": {}}

    def start(run, role, records, lock):
        seen.update(run=run, role=role, versions=records[:2])
        staging.finish(run, **seen["ending"])

    monkeypatch.setattr(recording, "start_supervisor", start)
    return seen


def saved_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_each_version_gets_its_own_files_and_none_is_saved(command, supervisor, repo, home):
    code, out, _ = command("compare", "--steps", "1e1", "--allow", "BF16,tf32", *JOB)
    assert code == 0
    assert out.startswith("1.31x faster: 85.0 ms to 65.0 ms. Trains the same over 30 steps, with")
    assert out.splitlines()[-1] == "Next: Keep the edit."
    given = [[(f.path, f.content) for f in each.files] for each in supervisor["versions"]]
    path = str(repo / "train.py")
    assert given == [[(path, b"first_source\n")], [(path, b"second_source\n")]]
    plan = supervisor["run"].plan
    assert [cell.id for cell in plan.cells] == ["000-before", "001-after"]
    assert (plan.versions.steps, plan.versions.allow) == (10, ("bfloat16", "tf32"))
    assert (supervisor["role"], plan.versions.edited_files) == ("compare", ("train.py",))
    assert b"_source" not in saved_bytes(home)


def test_two_commands_are_read_as_a_shell_would_and_their_secrets_stay_out(
    command, supervisor, home
):
    before, after = f"{PYTHON} a.py --token {SECRET}", f"cd x && {PYTHON} b.py --pw hunter22"
    code, out, err = command("compare", "--before", before, "--after", after, "--in-place")
    first, second = (each.invocation for each in supervisor["versions"])
    assert (code, first.layer) == (0, None)
    assert first.arguments == (sys.executable, "a.py", "--token", SECRET)
    assert second.arguments == ("bash", "-c", after)
    assert set(first.secrets) == set(second.secrets) == {SECRET, "hunter22"}
    assert shlex.split(supervisor["run"].plan.command)[-1] == after.replace("hunter22", "***")
    for secret in first.secrets:
        assert secret not in out + err + saved_bytes(home).decode()


@pytest.mark.parametrize(
    ("ending", "options", "code", "error", "headline"),
    [
        ({"training": FAILED}, (), 1, None, "DIFFERENT from step 12: the learning rate is 1.00e-3"),
        ({"training": SKIPPED}, (), 2, "cannot-judge", "Cannot judge: the job does not repeat"),
        ({"after_us": 100_000}, (), 0, None, "1.18x slower: 85.0 ms to 100.0 ms. Trains the same"),
        ({"after_us": 100_000}, ("--fail-slower", "5%"), 1, None, "more than the 5% allowed"),
        ({"after_us": 100_000}, ("--fail-slower", "16"), 0, None, "1.18x slower"),
        ({"after_us": 86_000}, ("--fail-slower", "0"), 0, None, "No clear change in speed"),
        ({"after_us": None}, ("--fail-slower", "5"), 2, "cannot-judge", "speed-up is unknown"),
        (
            {"training": None, "failing": "before"},
            (),
            2,
            "version-failed",
            "Cannot judge: the before version stopped early: KeyError: 'conv'.",
        ),
        (
            {"training": PASSED, "failing": "after"},
            (),
            2,
            "version-failed",
            "30 steps. The speed-up is unknown: the after version stopped early: KeyError",
        ),
    ],
)
def test_exit_code_and_the_one_document(
    command, supervisor, ending, options, code, error, headline
):
    supervisor["ending"] = ending
    exit_code, out, err = command("compare", *options, "--format", "json", *JOB)
    document = json.loads(out)
    (row,) = document["rows"]
    assert (exit_code, document.get("error", {}).get("code")) == (code, error)
    assert headline in document["headline"]
    assert row["advice"]
    if "failing" in ending:
        assert f"  printed by {ending['failing']}" in err
        assert row["check"] == ("passed" if ending["training"] else "skipped")
    if ending.get("training") is FAILED:
        assert (row["first_step"], row["first_difference"]) == (12, "hyperparameter")
        assert (row["speedup"], row["verdict"]) == (None, None)
        assert (row["before_wall_us"], row["after_wall_us"]) == pytest.approx((85_000, 65_000))


def test_ctrl_c_prints_what_is_known(command, supervisor, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(starting, "follow", interrupted)
    code, out, _ = command("compare", "--format", "json", *JOB)
    document = json.loads(out)
    assert (code, document["error"]["code"], len(document["rows"])) == (130, "interrupted", 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "give the command after --"),
        (("--base", "nope", *JOB), "'nope' is not a commit"),
        (("--base", "HEAD", "--patch", "p", *JOB), "not both"),
        (("--patch", "absent.patch", *JOB), "cannot read absent.patch"),
        (("--in-place", *JOB), "--in-place goes only with --before"),
        (("--before", "true"), "both --before and --after"),
        (("--before", "true", "--after", ""), "both --before and --after"),
        (("--before", "true", "--after", " true"), "the same command"),
        (("--before", "true", "--after", "false", *JOB), "in quotes"),
        (("--before", "true", "--after", "false", "--base", "HEAD"), "take no --base"),
        (("--before", "true", "--after", "'false"), "cannot be read"),
        (("--before", "true", "--after", "no-such-program"), "command not found"),
        (("--steps", "0", *JOB), "at least 1"),
        (("--steps", "many", *JOB), "whole number"),
        (("--allow", "freezing", *JOB), "unknown precision"),
        (("--timeout", "0", *JOB), "above 0"),
        (("--out", ".", *JOB), "already exists"),
    ],
)
def test_bad_input_gets_one_line_before_anything_starts(command, supervisor, arguments, words):
    code, out, err = command("compare", *arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert "run" not in supervisor
    assert not store.saved()


@pytest.mark.parametrize(
    "arguments",
    [
        "run --resume last",
        "tune --resume last",
        "bisect last",
        "inspect last --kernel mm",
        "export last -o again.py",
        "export last -o again.py --kernel mm",
    ],
)
def test_no_part_of_a_comparison_is_run_again(command, repo, arguments):
    run = staging.finish(staging.planned(), FAILED)
    code, _, err = command(*arguments.split())
    assert (code, "no part of it can be run again" in err) == (2, True)
    for again in (recording.repeat, recording.extend):
        with pytest.raises(compiletui.CompiletuiError, match="no part of it"):
            again(run)


@pytest.mark.parametrize("training", [PASSED, FAILED, SKIPPED])
def test_both_tables_fit_80_columns_uncut(repo, training):
    source = source_of(staging.finish(staging.planned(), training))
    for name in ("versions", "trajectory"):
        text = render(source.view(name, Selection()), Format.TABLE, 80)
        assert max(map(len, text.splitlines())) <= 80
        assert "..." not in text


def test_python_gives_the_same_views(supervisor):
    supervisor["ending"] = {"after_us": 100_000}
    results = compiletui.compare([sys.executable, "train.py"], allow="bf16", fail_slower=5)
    assert results.view()["regressed"].item() is True
    assert results.view().attrs["headline"].startswith("1.18x slower")
    assert list(results.view("trajectory")["step"]) == list(range(1, 31))
    with pytest.raises(compiletui.CompiletuiError, match="no snippet view"):
        results.view("snippet")


def test_the_gate_does_not_pass_a_comparison_that_failed(command):
    staging.finish(staging.planned(), FAILED)
    code, _, err = command("diff", "last", "last", "--fail-slower", "5")
    assert (code, "already a comparison" in err) == (2, True)


def test_diff_in_python():
    before, after = backends.finished("first"), backends.finished("second", inductor_us=600)
    first = compiletui.open(before.folder.path)

    def regressed(percent):
        rows = compiletui.diff(first, "second", fail_slower=percent).view()
        return list(rows[rows["regressed"]]["backend"])

    assert (regressed(5), regressed(50)) == (["inductor"], [])
    assert compiletui.diff(first, "second").path == after.folder.path
    assert "delta_us" in compiletui.diff(backends.EAGER, backends.INDUCTOR).view()


def test_the_summarys_baseline_is_the_before_version(command, repo):
    staging.finish(staging.planned())
    assert "eager" not in command("report", "last", "--view", "summary")[1]
    document = json.loads(command("report", "last", "--view", "summary", "--format", "json")[1])
    before, after = document["rows"]
    assert (before["speedup"], after["check"], after["eager_wall_us"]) == (None, "passed", None)
    assert before["wall_us"] == pytest.approx(after["wall_us"] * after["speedup"])
    assert before["peak_bytes"] > after["peak_bytes"]
