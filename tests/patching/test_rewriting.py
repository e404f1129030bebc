"""The facts of a script, and edits that keep its style and apply with git."""

import hashlib
import subprocess
from dataclasses import replace

import libcst as cst
import pytest

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.patching.rewriter import statements
from compiletui.profiling.records.labels import SourceLocation
from tests.patching import scripts

SCRIPT = '''
    """Trains."""
    import random
    from torch import nn, optim, randn, utils

    API_TOKEN = "hunter2-hunter2"

    class Settings:
        def __init__(self):
            self.workers = 0

    def train(args):
        model = nn.Linear(4, 1)
        unused = utils.data.DataLoader(range(3))
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for step, x in enumerate(utils.data.DataLoader(randn(12, 4), 2, num_workers=args.workers)):
            # Forward.
            note = "é"; loss = model(x).sum() * random.random()
            loss.backward()

            optimizer.step()  # The update.
            total = loss.item()
            step_ended()

    train(Settings())'''


def edit(rewrite):
    return Edit("test", "", "", SourceLocation(), rewrite)


@pytest.fixture
def job(tmp_path):
    return scripts.job_of(scripts.write(tmp_path, SCRIPT))


def test_the_facts_name_each_call_its_object_and_where_that_was_made(job):
    by_code = {call.file.code(call.node): call for call in job.calls()}
    model, item = by_code["model(x)"], by_code["loss.item()"]
    assert (model.seen.receiver.kind, model.seen.count) == ("module", 3)
    assert (item.seen.callee, item.seen.receiver.requires_grad) == ("Tensor.item", True)
    assert [code for code, call in by_code.items() if call.seen.draws_in_python] == [
        "random.random()"
    ]
    assert job.runs_per_step(item.file, item.node) == 1
    variables = job.variables(item.file, item.node)
    assert (variables["x"].shape, variables["x"].varies, variables["step"].varies) == ((2, 4), 0, 1)
    assert variables["args.workers"].number == 0
    made = [(each.value.kind, each.sites[0].line, each.is_used) for each in job.facts.made]
    assert made == [("loader", 13, False), ("optimizer", 14, True), ("loader", 15, True)]
    assert "hunter2" not in repr(job.facts)


@pytest.mark.parametrize("style", scripts.STYLES)
def test_edits_nest_keep_the_files_style_and_apply_in_a_repositorys_subfolder(tmp_path, style):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "my job").mkdir()
    path = scripts.write(tmp_path / "my job", SCRIPT, style, "train it.py")
    job = scripts.job_of(path)
    by_code = {call.file.code(call.node): call.node for call in job.calls()}
    file, step = job.file(str(path)), by_code["optimizer.step()"]

    def outer(rewriter):
        (block,) = statements("if True:\n    pass")
        rewriter.wrap(
            file,
            by_code["model(x)"],
            step,
            lambda old: [block.with_changes(body=cst.IndentedBlock(old))],
        )

    def inner(rewriter):
        rewriter.need_import(file, step, "torch")
        rewriter.insert_before(file, step, "if torch:\n    pass")
        rewriter.replace(file, step, lambda call: calls.with_argument(call, "closure", "None"))

    diff = Patch.of([edit(outer), edit(inner)]).diff(path.parent)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff, cwd=path.parent, check=True)
    expected = """
        if True:
            # Forward.
            note = "é"; loss = model(x).sum() * random.random()
            loss.backward()

            if torch:
                pass
            optimizer.step(closure=None)  # The update.
        total = loss.item()"""
    text = path.read_bytes().decode()
    assert scripts.STYLES[style](expected).replace("\t\n", "\n") in text.replace("\t\n", "\n")
    assert scripts.STYLES[style]("import random\nimport torch\nfrom torch") in text
    assert text.endswith("train(Settings())")


def test_a_line_of_the_edited_file_is_traced_back_to_the_users_own(job, tmp_path):
    file = job.file(str(tmp_path / "train.py"))
    old = file.content.splitlines(keepends=True)
    step = next(n for n, line in enumerate(old) if b"optimizer.step()" in line)
    new = [b"import gc\n", *old[:step], b"        if x:\n", b"    " + old[step], *old[step + 1 :]]
    patch = Patch({file: b"".join(new)})

    def original(line):
        return patch.original_location(SourceLocation(file=str(file.path), line=line)).line

    assert [original(step + n) for n in (2, 3, 4)] == [None, step + 1, step + 2]


def test_a_library_is_imported_beside_what_is_already_taken_from_it(tmp_path):
    text = b"import torch\nfrom json import dumps\nfrom numpy import pi\nprint(pi)\n"
    (tmp_path / "other.py").write_bytes(text)
    file = UserFile(tmp_path / "other.py", hashlib.sha256(text).hexdigest())
    patch = Patch.of([edit(lambda new: new.need_import(file, file.statement_at(4), "numpy"))])
    assert patch.contents[file] == text.replace(b"from numpy", b"import numpy\nfrom numpy")


def test_wraps_that_cross_are_refused(job):
    by_code = {call.file.code(call.node): call.node for call in job.calls()}
    file, nodes = job.file(job.facts.script), ["model(x)", "loss.backward()", "optimizer.step()"]
    first, second, third = (by_code[code] for code in nodes)
    edits = [
        edit(lambda rewriter: rewriter.wrap(file, first, second, list)),
        edit(lambda rewriter: rewriter.wrap(file, second, third, list)),
    ]
    with pytest.raises(CannotEditError, match="each take in a part"):
        Patch.of(edits)


def test_a_secret_beside_an_edit_is_in_the_patch_but_not_in_what_is_saved(job, tmp_path):
    file = job.file(job.facts.script)
    patch = Patch.of(
        [edit(lambda rewriter: rewriter.insert_after(file, file.statement_at(5), "x = 1"))]
    )
    assert b"hunter2" in patch.diff(tmp_path)
    assert "hunter2" not in patch.masked_diff(tmp_path)
    assert "+x = 1" in patch.masked_diff(tmp_path)


def test_a_file_that_has_changed_or_is_installed_is_not_edited(job, tmp_path):
    scripts.write(tmp_path, SCRIPT + "  # new")
    with pytest.raises(CannotEditError, match="has changed"):
        job.file(job.facts.script)
    with pytest.raises(CannotEditError, match="not one of your own"):
        job.file(cst.__file__)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f()", "f(b=2)"),
        ("f(a, b=1)", "f(a, b=2)"),
        ("f(a, 1)", "f(a, 2)"),
        ("f(a for a in c)", "f((a for a in c), b=2)"),
        ("f(\n    a,  # why\n)", "f(\n    a,  # why\n    b=2,\n)"),
        ("f(a,\n  c=3)", "f(a,\n  c=3,\n  b=2)"),
        ("f(\n    a, c=3\n)", "f(\n    a, c=3, b=2\n)"),
        (f"f(\n    a, c={'c' * 80})", f"f(\n    a, c={'c' * 80},\n    b=2)"),
    ],
)
def test_an_argument_is_set_in_the_calls_own_layout(old, new):
    changed = calls.with_argument(cst.parse_expression(old), "b", "2", position=1)
    assert cst.Module([]).code_for_node(changed) == new


def test_a_package_that_pip_put_beside_the_script_is_not_the_users_own(tmp_path, monkeypatch):
    (tmp_path / "vendored-1.0.dist-info").mkdir()
    (tmp_path / "vendored-1.0.dist-info/RECORD").write_text("vendored.py,sha256=x,1\n")
    scripts.write(tmp_path, "def double(x): return 2 * x", name="vendored.py")
    monkeypatch.syspath_prepend(tmp_path)
    script = "import vendored\nfor _ in range(5):\n    vendored.double(1)\n    step_ended()"
    job = scripts.job_of(scripts.write(tmp_path, script))
    assert list(job.facts.files) == [job.facts.script]


def test_in_a_large_project_only_the_nearest_other_files_are_searched(job, tmp_path):
    (tmp_path / "far").mkdir()
    others = [tmp_path / "far/a.py", tmp_path / "near.py"]
    for path in others:
        path.write_text("#" * 200_000)
    files = job.facts.files | dict.fromkeys(map(str, others), "")
    large = replace(job, facts=replace(job.facts, files=files))
    assert large.searched_files == [str(others[1]), job.facts.script]


def test_a_files_opening_docstring_is_not_saved_with_an_edit_below_it(job, tmp_path):
    file = job.file(job.facts.script)
    patch = Patch.of(
        [edit(lambda rewriter: rewriter.need_import(file, file.statement_at(5), "gc"))]
    )
    assert b"Trains." in patch.diff(tmp_path)
    assert "Trains." not in patch.masked_diff(tmp_path)
