"""Names and values as people type them give the same result as the usual spelling."""

import json
import subprocess
import sys

import pytest
import torch

import compiletui
from compiletui.api.arguments import params_as_text
from compiletui.errors import UsageError
from compiletui.profiling.records.environment import Device, Environment, Probe, Signature
from compiletui.profiling.runs import planning, recording
from compiletui.profiling.runs.request import Request, parse_assignments, split_values
from compiletui.workloads.parameters import Parameter
from tests import staged_job
from tests.support import cell_of, recorded, write_file

CPU = Environment("3.11", "2.14", "linux", (Device("cpu", "CPU", 2**34, 2),))
RUN = recorded("resnet18").folder.path


def planned(*workloads, backends=(), params=(), suite=None, own=()):
    signatures = {name: Signature(own) for name in workloads}
    probe = Probe(CPU, inductor_options=("max_autotune",), signatures=signatures)
    request = Request(workloads, suite, split_values(backends), parse_assignments(params))
    return planning.make_plan(request, probe).cells


@pytest.mark.parametrize(
    ("typed", "usual"),
    [
        ("n=1e6", "n=1000000"),
        ("n=4096.0", "n=4096"),
        ("n=1_024", "n=1024"),
        ("N=8", "n=8"),
        ("dtype=torch.bfloat16", "dtype=bfloat16"),
        ("dtype=BF16", "dtype=bfloat16"),
        ("autocast=False", "autocast=off"),
        ("Channels-Last=True", "channels_last=true"),
        ("optimizer=AdamW_fused", "optimizer=adamw-fused"),
        ("optimizer=None", "optimizer=none"),
        ("mode=Train", "mode=train"),
    ],
)
def test_parameters(typed, usual):
    assert planned("pointwise", params=[typed]) == planned("pointwise", params=[usual])


@pytest.mark.parametrize("typed", ["(2,8)", "(2, 8)", "[2,8]", "2X8", "torch.Size([2, 8])"])
def test_shapes(typed):
    cells = planned("m.py", params=[f"shape={typed},(4,)"], own=(Parameter("shape", (1, 1)),))
    assert [cell.params["shape"] for cell in cells if cell.backend == "eager"] == [(2, 8), (4,)]


@pytest.mark.parametrize(
    ("typed", "usual"),
    [
        ("Inductor", "inductor"),
        ("reduce_overhead", "reduce-overhead"),
        ("AOT-EAGER", "aot_eager"),
        ("inductor+Max-Autotune=True", "inductor+max_autotune=true"),
        ("inductor+Scope=blocks_and_loss", "inductor+scope=blocks-and-loss"),
        ("ALL", "all"),
    ],
)
def test_backends(typed, usual):
    assert planned("mlp", backends=[typed]) == planned("mlp", backends=[usual])


def test_workloads_and_suites():
    assert planned("MLP,Graph_Break", "TIMM:vit") == planned("mlp", "graph-break", "timm:vit")
    assert planned(suite="Modes") == planned(suite="modes")


def test_a_class_called_model_is_not_the_scope_of_that_name():
    assert planned("mlp", backends=["inductor+scope=Model"])[1].backend == "inductor+scope=Model"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("n=1,048,576", "ambiguous: .* write one number as 1048576"),
        ("n=1,024", "ambiguous"),
        ("n=1.5", "takes a whole number"),
        ("n=1e999999", "takes a whole number"),
        ("n=nan", "takes a whole number"),
        ("n=inf", "takes a whole number"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(typed, words):
    with pytest.raises(UsageError, match=words):
        planned("pointwise", params=[typed])


def test_a_sweep_of_three_digit_values_is_a_sweep():
    assert len(planned("pointwise", params=["n=64,128,256"])) == 6


def test_parameters_that_differ_only_in_case_must_be_typed_exactly():
    own = (Parameter("Ab", 1), Parameter("aB", 1))
    assert planned("m.py", params=["aB=2"], own=own)[0].params["aB"] == 2
    with pytest.raises(UsageError, match="'ab' could mean 'Ab' or 'aB'"):
        planned("m.py", params=["ab=2"], own=own)


def test_too_many_cells_are_refused_before_they_are_made():
    values = ",".join(map(str, range(1, 1001)))
    with pytest.raises(UsageError, match="2,000,000,000 cells, and a run takes at most 20,000"):
        planned("mlp", params=[f"{name}={values}" for name in ("batch", "dim", "threads")])


def test_views_selections_and_percentages(command):
    typed = "--view", "WHY", "-w", "ResNet18", "-b", "Reduce_Overhead", "-p", "Mode=Inference"
    usual = "--view", "why", "-b", "reduce-overhead"
    found = command("report", RUN, *typed, "--format", "JSON")
    assert found == command("report", RUN, *usual, "--format", "json")
    assert json.loads(found[1])["view"] == "why"
    assert len(compiletui.open(RUN).view("Summary", backend="AOT-eager")) == 1
    assert command("diff", RUN, RUN, "--fail-slower", "5%") == command("diff", RUN, RUN)
    assert command("diff", RUN, RUN, "--fail-slower", "nan")[0] == 2


def test_a_file_as_windows_saves_it(sweep, tmp_path):
    file = write_file(tmp_path / "a,b.PY", "def workload(): return nn.ReLU(), torch.ones(4)  # é")
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    cell = cell_of(sweep(file, backends=["eager"]), "eager")
    assert cell.state.status == "ok", cell.state.error
    assert cell.folder.texts.read() is not None


@pytest.mark.parametrize(
    ("redirection", "said"),
    [
        (">/dev/full", "compiletui: cannot write the output: No space left on device\n"),
        (">&-", "compiletui: cannot write the output: the stream is closed\n"),
        (">/dev/full 2>/dev/full", ""),
    ],
)
def test_output_that_cannot_be_written_gives_one_line_and_exit_2(redirection, said):
    script = f'"$0" -m compiletui list suites {redirection}'
    ended = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (2, said)


def test_all_in_any_case_names_no_backend_of_a_recording():
    plan = recording.make_plan(recording.RecordRequest(("python", "train.py"), ("ALL",)))
    assert not any(cell.named for cell in plan.cells)


def test_in_python_only_a_dtype_loses_its_prefix_and_a_sweep_needs_values():
    given = {"dtype": torch.bfloat16, "layer": "torch.nn.ReLU"}
    assert params_as_text(given) == {"dtype": ("bfloat16",), "layer": ("torch.nn.ReLU",)}
    with pytest.raises(UsageError, match="the sweep of n has no values"):
        params_as_text({"n": []})


def test_a_closed_stderr_leaves_stdout_whole(command, monkeypatch):
    run = staged_job.finished()
    run.folder.output.write_text("epoch 1\n")
    monkeypatch.setattr(recording, "start", lambda request: run)
    monkeypatch.setattr(sys, "stderr", None)
    for words in (["report", "--format=json", "last"], ["record", "--format=json", "python"]):
        code, out, _ = command(*words)
        assert (code, json.loads(out)["view"]) == (0, "summary")
