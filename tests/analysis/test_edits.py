"""Two runs with an edit between them."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiletui.profiling.analysis.matching.edits import paired_lines
from compiletui.profiling.runs.run import Run
from tests.preemption import remove_preemption
from tests.support import cell_of, line_of, recorded, write_file

pytestmark = pytest.mark.xdist_group("edits")

BLOCK = """
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(32, 32, False), nn.Linear(32, 32, False)
        def forward(self, x):
            x = self.a(x)
            x = {middle}
            x = self.b(x)
            return x.tanh()
"""
MODEL = """
    class Model(nn.Sequential):
        def forward(self, x):
            {first}
            x = super().forward(x)
            {second}
            return x
"""
WORKLOAD = """
    def workload():
        return Model(Block(), Block(), Block()), torch.randn(256, 32)
"""
LIGHT, HEAVY = "x.cumsum(0)", "x.repeat(16, 1).sort(0).values[:256]"
PRINT, BREAK = "print(end='')", "torch._dynamo.graph_break()"


@pytest.fixture(scope="module")
def versions(sweep, tmp_path_factory):
    """The edit moves every line, swaps two classes, rewrites one line, and moves a graph break."""
    file = tmp_path_factory.mktemp("edits") / "m.py"
    old = BLOCK.format(middle=LIGHT) + MODEL.format(first=PRINT, second="pass")
    new = (
        "\n    # A comment.\n"
        + MODEL.format(first="pass", second=BREAK)
        + BLOCK.format(middle=HEAVY)
    )
    runs = [sweep(write_file(file, text + WORKLOAD), backends=["inductor"]) for text in (old, new)]
    return file, [remove_preemption(run).folder.path for run in runs]


@pytest.fixture
def diff(command, versions):
    def diff(view):
        code, out, err = command("diff", *versions[1], "--view", view, "--format", "json")
        assert code == 0, err
        return json.loads(out)["rows"]

    return diff


def test_moved_lines_are_paired_and_the_heavier_line_is_named(diff, versions):
    file, _ = versions
    lines = {row["line"]: row for row in diff("lines") if row["file"] == str(file)}
    assert max(lines, key=lambda line: lines[line]["delta_us"]) == line_of(file, HEAVY)
    for words in ("self.a(x)", "self.b(x)", HEAVY):
        row = lines[line_of(file, words)]
        assert (row["before_us"] > 0, row["after_us"] > 0, words in row["text"]) == (True,) * 3
    assert not any("(before)" in (row["file"] or "") for row in diff("lines"))


def test_findings_name_the_edited_line_and_the_new_and_fixed_breaks(diff, versions):
    file, _ = versions
    found = {(row["code"], row["line"]): row["message"] for row in diff("findings")}
    assert [line for code, line in found if code == "slower-line"] == [line_of(file, HEAVY)]
    assert found["slower-line", line_of(file, HEAVY)].endswith("It was edited.")
    assert found["graph-break", line_of(file, BREAK)].startswith("This graph break is new.")
    fixed = [row["file"] for row in diff("findings") if row["code"] == "graph-break-fixed"]
    assert fixed == [f"{file} (before)"]


def test_a_line_of_a_new_file_is_not_said_to_be_unedited(command, versions, tmp_path):
    file, (first, second) = versions
    moved = Run(shutil.copytree(second, tmp_path / "moved"))
    heavy, new_file = line_of(file, HEAVY), str(file.with_name("new.py"))
    for cell in moved.cells():
        labels, texts = cell.folder.labels.read(), cell.folder.texts.read()
        places = (replace(p, file=new_file) if p.line == heavy else p for p in labels.places)
        cell.folder.labels.write(replace(labels, places=tuple(places)))
        sources = texts.sources | {new_file: file.read_text()}
        cell.folder.texts.write(replace(texts, sources=sources))
    out = command("diff", first, moved.folder.path, "--view", "findings", "--format", "json")[1]
    (row,) = (row for row in json.loads(out)["rows"] if row["code"] == "slower-line")
    assert row["file"] == new_file
    assert row["message"].endswith("It is new, or had no work of its own there.")


def test_why_and_the_gate_name_the_edited_line(command, versions):
    file, runs = versions
    line = f"m.py:{line_of(file, HEAVY)}"
    assert f"x slower: {line} lost" in command("diff", *runs, "--view", "why")[1]
    code, _, err = command("diff", *runs, "--fail-slower", 5)
    assert code == 1
    assert f"a new graph break at m.py:{line_of(file, BREAK)}" in err


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("slowed", [("backend",), ("backend", "eager")])
def test_unchanged_code_is_not_blamed_for_a_slower_machine(
    command, versions, tmp_path, slowed, on_gpu
):
    first = recorded("resnet18").folder.path if on_gpu else versions[1][0]
    second = Run(shutil.copytree(first, tmp_path / "second"))
    file = cell_of(second, "inductor").folder.timing
    timing = file.read()
    for side in slowed:
        samples = getattr(timing, side)
        blocks_us = tuple(4 * us for us in samples.blocks_us)
        timing = replace(timing, **{side: replace(samples, blocks_us=blocks_us)})
    file.write(timing)
    out = command("diff", first, second.folder.path, "--view", "why", "-b", "inductor")[1]
    assert out.startswith("4.00x slower")
    assert ("That may be the machine" in out) == ("eager" in slowed)


@pytest.mark.parametrize("view", ["delta", "folded", "layers", "passes", "families"])
def test_every_comparison_of_two_runs_adds_up_to_the_same_times(diff, view):
    for side in ("before_us", "after_us"):
        total = sum(row[side] for row in diff("lines"))
        assert sum(row[side] for row in diff(view)) == pytest.approx(total)


@settings(derandomize=True, deadline=None)
@given(st.permutations(range(8)), st.lists(st.integers(0, 8), max_size=4))
def test_lines_are_followed_through_any_reordering_and_insertion(order, insertions):
    old = [f"step_{letter}()" for letter in "abcdefgh"]
    new = [f"    {old[index]}" for index in order]
    for position in insertions:
        new.insert(position, "# note")
    pairs = paired_lines("\n".join(old), "\n".join(new))
    assert [new[pairs[number] - 1].strip() for number in range(1, 9)] == old


def test_a_deleted_line_is_paired_with_nothing():
    assert paired_lines("a = f(x)\nprint(1234)\nb = g(a)", "a = f(x)\nb = g(a)") == {1: 1, 3: 2}
