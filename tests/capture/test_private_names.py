"""Private PyTorch names stay in one folder, where a new version of torch is checked."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOOKS = ROOT / "profiling/capture/hooks"
OF_THE_STANDARD_LIBRARY = {
    "_exit",
    "_make",
    "_fields",
    "_replace",
    "_asdict",
    "_getframe",
    "_current_frames",
}
OF_MLFLOW = {"_active_experiment_id"}
LOOKS_UP_A_NAME = {"getattr", "setattr", "hasattr", "object"}


def is_private(name):
    is_of_another_library = name in OF_THE_STANDARD_LIBRARY | OF_MLFLOW
    return name.startswith("_") and not name.endswith("__") and not is_of_another_library


def private_names(source):
    """The private names that the source uses without defining them."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own |= {node.attr for node in attributes if getattr(node.value, "id", "") in ("self", "cls")}
    used = {node.attr for node in attributes} - own
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            used.update(part for path in paths for part in path.split("."))
        elif isinstance(node, ast.Call) and len(node.args) > 1:
            called = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if called in LOOKS_UP_A_NAME and isinstance(node.args[1], ast.Constant):
                used |= {str(node.args[1].value)} - own
        elif isinstance(node, ast.Constant) and re.fullmatch(r"torch\.[\w.]+", str(node.value)):
            used.update(node.value.split("."))
    return set(filter(is_private, used))


def test_only_the_hooks_use_private_names():
    files = [*(ROOT / "profiling/capture").rglob("*.py"), *(ROOT / "workloads").rglob("*.py")]
    found = {
        str(file.relative_to(ROOT)): names
        for file in files
        if not file.is_relative_to(HOOKS) and (names := private_names(file.read_text()))
    }
    assert found == {}


def test_each_way_of_using_a_private_name_is_seen():
    source = """
import torch._dynamo
from torch.utils._pytree import tree_map
torch._C.anything(module._buffers, getattr(tensor, "_version"), self._own, torch.__version__)
importlib.import_module("torch._inductor.config")
"""
    expected = {"_dynamo", "_pytree", "_C", "_buffers", "_version", "_inductor"}
    assert private_names(source) == expected


def test_each_hook_names_the_versions_that_it_was_checked_on():
    for file in HOOKS.glob("[!_]*.py"):
        docstring = " ".join(ast.get_docstring(ast.parse(file.read_text())).split())
        assert re.search(r"hecked on torch \d", docstring), file.name
