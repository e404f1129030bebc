"""The views and the reports of a run that compares two versions."""

import re
from dataclasses import replace

import pytest

from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.versions.training import ComparedStep
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.sources.runs import source_of
from compiletui.profiling.views.versions.curves import LossCurves
from compiletui.profiling.views.versions.trajectory import trajectory
from tests.versions import staging
from tests.versions.staging import FAILED, PASSED

BEFORE = Selection(params={"version": ("before",)})


def curves_of(training):
    run = staging.finish(staging.planned(), training)
    return LossCurves.of(trajectory(VersionsResult.read(run)))


@pytest.fixture
def export(command, tmp_path):
    def export(name):
        code, _, said = command("export", "last", "-o", tmp_path / name)
        assert code == 0, said
        return (tmp_path / name).read_text()

    return export


@pytest.mark.parametrize("training", [PASSED, FAILED])
def test_no_view_takes_eager_or_another_run_for_the_baseline(training):
    run = staging.profiled(training)
    file = run.cells()[1].folder.timing
    timing = file.read()
    drifting = tuple(us * (1 + n / 10) for n, us in enumerate(timing.eager.blocks_us))
    file.write(replace(timing, eager=replace(timing.eager, blocks_us=drifting)))
    source, said = source_of(run), []
    for name in set(source.views) - {"python"}:  # A staged run has no samples.
        for selection in (Selection(), BEFORE):
            view = source.view(name, selection)
            said += [view.caption, *view.footer, *(each.message for each in view.warnings)]
            said += view.frame["message"].tolist() if name == "findings" else []
    assert any("the before version's own time moved" in text for text in said)
    assert [text for text in said if re.search("(?i)eager|backend|(first|both) run", text)] == []


def test_a_cells_view_is_of_the_after_version_unless_the_other_is_chosen():
    source = source_of(staging.profiled())

    def is_fused(selection):
        return source.view("kernels", selection).frame["name"].str.startswith("triton").any()

    assert is_fused(Selection())
    assert not is_fused(BEFORE)
    assert source.view("why", BEFORE).caption == source.view("why", Selection()).caption
    assert source.view("why", Selection()).caption.startswith("1.31x faster")


def test_the_chart_marks_the_first_difference_where_its_step_is():
    *rows, (axis, _) = curves_of(FAILED).as_text(65, 10)
    margin, top = rows[0]
    assert (margin, rows[-1][0]) == (" 2.18 ", "0.494 ")
    assert top.index("|") == axis.index("^ differs from step 12") - len(margin) == 2 * 11
    assert (top[0], rows[-1][1][-1]) == ("*", "o")
    assert any(marks.endswith("+") for _, marks in rows)


@pytest.mark.parametrize(
    "losses",
    [[(1.0, 1.0)], [(1.0, 1.0)] * 3, [(2.0, None), (None, None), (1.0, 1e30)], [(0.0, -1.0)] * 500],
)
@pytest.mark.parametrize("width", [0, 30, 78])
def test_any_losses_can_be_drawn(losses, width):
    steps = tuple(ComparedStep(number, *pair) for number, pair in enumerate(losses, 1))
    curves = curves_of(replace(FAILED, first_step=len(steps), trajectory=steps))
    lines = ["".join(parts) for parts in curves.as_text(width, 6)]
    assert len(lines) == 6
    assert re.search("[o*]", "".join(lines[:-1]))
    assert not width or max(map(len, lines)) <= width


def test_a_job_without_a_loss_has_no_chart(export):
    inference = replace(PASSED, trains=False, trajectory=(ComparedStep(1, error=0.0),))
    assert curves_of(inference) is None
    page = export("r.html")
    assert "Gives the same results" in page
    assert "<svg" not in page


def test_the_report_of_a_difference_draws_both_losses_and_no_gain(export):
    staging.profiled(replace(FAILED, reason="the gradient of <b>@fc</b> differs"))
    page, markdown = export("r.html"), export("r.md")
    assert re.findall(r'<(?:polyline|line) class="(\w+)"', page) == [
        "before",
        "after",
        "difference",
    ]
    assert f'x1="{100 * 11 / 29:.2f}"' in page
    assert "DIFFERENT from step 12: the gradient of &lt;b&gt;" in page
    assert "^ differs from step 12" in markdown
    assert "| **12** |" in markdown
    assert "`@fc`" in markdown
    for text in (page, markdown):
        assert "faster" not in text
        assert "mend it, and compare again" in text


def test_the_report_of_a_gain_explains_it_and_has_no_code_to_paste(export):
    staging.profiled()
    for text in (export("r.html"), export("r.md")):
        assert "1.31x faster: 85.0 ms to 65.0 ms. Trains the same over 30 steps." in text
        assert "Why the time changed" in text
        assert "To compile it this way" not in text
        assert "eager" not in text.lower()


def test_a_report_shows_the_values_of_neither_command(export):
    commands = {
        "before": ("python", "a.py", "--data", "/x/one"),
        "after": ("python", "b.py", "two"),
    }
    staging.finish(staging.planned(**commands))
    page = export("r.html")
    assert "--before &#39;python a.py --data …&#39; --after &#39;python b.py …&#39;" in page
    assert "/x/one" not in page
