"""Rules for the layout of the source, checked by parsing its files without importing them."""

import ast
import graphlib
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE_FOLDERS = ("compiletui", "profiling", "traces", "tui", "workloads")
MAX_FILES_PER_FOLDER = 16


def source_files(pattern):
    found = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob(pattern))
    return sorted(
        path.relative_to(ROOT)
        for path in found
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    )


def module_name(path):
    """The name under which a file is installed: tui/app.py is compiletui.tui.app."""
    parts = [part for part in path.with_suffix("").parts if part not in ("compiletui", "__init__")]
    return ".".join(["compiletui", *parts])


def imported_modules(tree, modules):
    """Every one of `modules` that the code imports, in functions and for types too."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                found.add(submodule if submodule in modules else node.module)
    return found & modules.keys()


def find_cycle(modules):
    """The modules of one import cycle, each importing the next, or an empty list."""
    graph = {name: sorted(imported_modules(tree, modules)) for name, tree in modules.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def classes(modules):
    for name, tree in modules.items():
        yield from ((name, node) for node in ast.walk(tree) if isinstance(node, ast.ClassDef))


@pytest.fixture(scope="module")
def modules():
    trees = {module_name(p): ast.parse((ROOT / p).read_bytes()) for p in source_files("*.py")}
    assert {f"compiletui.{name}" for name in ("cli", "profiling", "tui")} <= trees.keys()
    return trees


@pytest.mark.parametrize(
    "import_back",
    [
        "import pkg.a",
        "from pkg import a",
        "from pkg.a import Thing",
        "if TYPE_CHECKING:\n    from pkg.a import Thing",
        "def later():\n    from pkg.a import Thing",
    ],
)
def test_a_cycle_is_found_however_the_import_is_written(import_back):
    sources = {"pkg": "", "pkg.a": "import os\nfrom pkg import b", "pkg.b": import_back}
    trees = {name: ast.parse(text) for name, text in sources.items()}
    assert set(find_cycle(trees)) == {"pkg.a", "pkg.b"}
    assert find_cycle(trees | {"pkg.b": ast.parse("import pkg")}) == []


def test_no_module_is_in_an_import_cycle(modules):
    cycle = find_cycle(modules)
    assert not cycle, " imports ".join(cycle)


def test_no_source_folder_has_too_many_files():
    with_code = {path.parent for path in source_files("*.py")}
    counts = Counter(str(path.parent) for path in source_files("*") if path.parent in with_code)
    assert {folder: n for folder, n in counts.items() if n > MAX_FILES_PER_FOLDER} == {}


def test_no_class_name_is_used_twice(modules):
    defined_in = defaultdict(list)
    for module, node in classes(modules):
        defined_in[node.name].append(module)
    assert {name: places for name, places in defined_in.items() if len(places) > 1} == {}


def test_every_public_class_has_a_docstring(modules):
    undocumented = [
        f"{module}.{node.name}"
        for module, node in classes(modules)
        if not node.name.startswith("_") and not ast.get_docstring(node)
    ]
    assert not undocumented, "\n".join(undocumented)


def test_every_link_in_the_docs_leads_to_a_file_and_a_heading():
    root = Path(__file__).parents[1]
    broken = []
    for page in (root / "README.md", *root.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            text = target.read_text() if target.exists() else ""
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
            if not text or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_every_optional_stage_can_say_what_its_failure_costs():
    text = "".join((ROOT / path).read_text() for path in source_files("*.py"))
    for code in set(re.findall(r'optional\("([\w-]+)"', text)):
        assert f'\n    "{code}": ' in (ROOT / "profiling/capture/process/assignment.py").read_text()
