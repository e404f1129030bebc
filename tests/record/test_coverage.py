"""`passed` covers everything that ran compiled, for as long as the recording lasts."""

import shutil
from pathlib import Path

import pytest

import compiletui
from tests.record.checks import outcomes, verdict_row, view
from tests.support import cell_of, write_file

LOSS, OPTIMIZER = "aot_eager+scope=blocks-and-loss", "dynamo-eager+optimizer=true"


@pytest.fixture(autouse=True)
def planted(project):
    shutil.copy(Path(__file__).parents[2] / "benchmarks" / "planted.py", project)


def test_a_fault_in_the_loss_or_the_optimizer_makes_only_that_side_wrong(record_warm):
    run = record_warm("python planted.py --faults loss,optimizer", [LOSS, OPTIMIZER, "aot_eager"])
    found = outcomes(run)
    assert found[LOSS] == (
        "wrong",
        "in squared_error, output differs from eager's by 0.2 of its norm",
    )
    assert found[OPTIMIZER][0] == "wrong"
    assert found[OPTIMIZER][1].startswith("in Descent, update of 0.weight differs")
    assert (found["aot_eager"], found["eager"]) == (("ok", None), ("ok", None))


def test_their_sound_twins_pass_with_every_kind_of_call_compared(record_warm):
    backend = f"{LOSS}+optimizer=true"
    run = record_warm("python planted.py", [backend])
    row = verdict_row(run, backend)
    assert (row["check"], row["checked_share"]) == ("passed", 1)
    calls = {name.partition(":")[0] for name in view(run, "check", backend).frame["name"]}
    assert calls == {"Sequential", "Sequential without gradients", "squared_error", "Descent"}


@pytest.mark.parametrize("fault", ["evaluation", "hook"])
def test_a_fault_that_comes_later_is_caught(record_warm, fault):
    cell = cell_of(record_warm(f"python planted.py --faults {fault}"), "dynamo-eager")
    assert cell.state.status == "wrong"
    assert cell.check.last_step > 16
    assert ("without gradients" in cell.state.error) == (fault == "evaluation")


def test_bisecting_reaches_the_graph_of_a_later_shape(record_warm):
    run = record_warm("python planted.py --faults shape")
    assert outcomes(run)["dynamo-eager"][0] == "wrong"
    rows = compiletui.bisect(run.folder.path).view()
    assert 'scale("shape")' in rows[rows["first"]]["source"].item()


def test_a_call_that_cannot_be_replayed_counts_with_all_its_weights(record_warm, project):
    write_file(
        project / "two.py",
        """
        first, second = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        second.share_memory()
        optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], 1e-4)
        while True:
            second(first(torch.randn(2, 4))).sum().backward()
            optimizer.step()
        """,
    )
    row = verdict_row(record_warm("python two.py"), "dynamo-eager")
    assert (row["check"], row["checked_share"]) == ("skipped", 3 / 8)


def test_a_setting_that_the_error_names_is_tried_in_the_script(record_warm, project):
    """Inductor builds no C++ for a model that has only matrix products."""
    write_file(
        project / "twice.py",
        """
        model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), 1e-4)
        for step in range(10**6):
            loss = model(torch.randn(2, 4)).sum()
            if step > 12:
                loss.backward(retain_graph=True)
            loss.backward()
            optimizer.step()
        """,
    )
    run = record_warm("python twice.py", ["inductor"])
    assert outcomes(run)["inductor"][0] == "failed"
    (row,) = compiletui.bisect(run.folder.path).view().to_dict("records")
    assert row["cure"] == "inductor+functorch.donated_buffer=false"
    assert (row["source"], row["stage"]) == ("loss.backward(retain_graph=True)", "AOTAutograd")
