"""Python source that makes an object again: a module, a function, or a part of a graph."""

import ast
import contextlib
import enum
import functools
import inspect
import linecache
import math
import re
import sys
import textwrap
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.bisecting import contents
from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.capture.tasks.bisect.reproducer import needs
from compiletui.profiling.capture.tasks.bisect.reproducer.needs import Needs
from compiletui.profiling.capture.tasks.bisect.reproducer.tensors import (
    TensorTable,
    UnwritableError,
)
from compiletui.profiling.masking import MASK, signs
from compiletui.profiling.masking.code import masked_python
from compiletui.profiling.masking.text import masked

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_INSTANCE = '''def instance(kind, attributes):
    """An object with these attributes, made without its own __init__."""
    made = kind.__new__(kind)
    if not isinstance(made, torch.nn.Module):
        vars(made).update(attributes)
        return made
    torch.nn.Module.__init__(made)
    for name, value in attributes.items():
        setattr(made, name, value)
    return made'''
_LONGEST_SHAPE = 8
"""A longer list of plain values is taken as data, and not as a setting."""
_KEY_LENGTH = 20
_FREED = re.compile(r";  (\w+ = )+None$")
_PATH_NOISE = re.compile(r"^l_(self_)?|(?<![^_])(modules|parameters|buffers)_")


class SourceWriter:
    """Collects what expressions need: imports, the user's own definitions, and tensors.

    Only the classes and functions that are really used are copied, never a whole file. Of objects
    and dictionaries, only the entries that the code needs are written, and no secret is.
    """

    def __init__(self, needed: Needs) -> None:
        self.needs = needed
        self.named: set[str] = set()
        """The attributes, keys and methods that the copied code names."""
        self.left_out: set[str] = set()
        self.real_values: dict[str, None] = {}
        """Where each text or long list came from whose real value is written."""
        self.tensors = TensorTable()
        self.imports = {"import torch": "torch"}
        """Each import statement, and the package that it needs."""
        self.definitions: list[str] = []
        self.statements: list[str] = []
        """Assignments of globals that hold tensors, which each run must make afresh."""
        self._defined: set[str] = set()
        self._in_unread_entry = False

    def expression(self, value: Any, hint: str) -> str:
        """`hint` names the tensors in it. In the result they are entries of a dictionary `t`."""
        if isinstance(value, Tensor):
            return f't["{self.tensors.add(value, hint)}"]'
        if isinstance(value, enum.Enum):
            return f"{self._reference(type(value))}.{value.name}"
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if isinstance(value, str):
            return repr(self._text(value, hint))
        if isinstance(value, bytes):
            return repr(self._text(value.decode("latin-1"), hint).encode("latin-1"))
        if isinstance(value, int | float | complex | slice | range | None):
            return repr(value)
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout | torch.Size):
            return repr(value)
        if isinstance(value, torch.device):
            return f'torch.device("{value.type}")'
        if isinstance(value, tuple | list | set | Mapping):
            return self._container(value, hint)
        if inspect.ismethod(value):
            return f"{self.expression(value.__self__, hint)}.{value.__name__}"
        if isinstance(value, functools.partial):
            self.imports["import functools"] = "functools"
            function, args = self.expression(value.func, hint), self.expression(value.args, hint)
            keywords = self.keywords(value.keywords, hint)
            return f"functools.partial({function}, *{args}, **{keywords})"
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._reference(value)
        return self._instance(value, hint)

    def keywords(self, arguments: Mapping[str, Any], hint: str) -> str:
        """A call's keyword arguments, all of which it needs."""
        return self._entries(arguments, hint, always=arguments)

    def graph(self, part: fx.GraphModule) -> tuple[str, list[str]]:
        """Defines a function that does what the graph does. Returns its name and its arguments'."""
        if any(node.op in ("get_attr", "call_module") for node in part.graph.nodes):
            raise UnwritableError("the part holds a subgraph")
        short = _short_input_names(part.graph)
        code = part.graph.python_code("self")
        body = code.src[code.src.index("def forward(") :].splitlines()[1:]
        text = "\n".join(_FREED.sub("", line) for line in body if line.strip())
        text = re.sub(r"(?<![\w.])\w+", lambda word: short.get(word[0], word[0]), text)
        for name in sorted(set(re.findall(r"(?<![\w.])\w+", text)) & code.globals.keys()):
            self._define(code.globals, name)
        definition = f"def part({', '.join(short.values())}):\n{text}"
        self.definitions.append(masked_python(definition))
        return "part", list(short.values())

    def _text(self, value: str, hint: str) -> str:
        is_word = signs.is_plain_name(value)
        is_named_secret = any(signs.is_secret_in_text(name, value) for name in hint.split("."))
        is_needless = self._in_unread_entry and not is_word
        if is_named_secret or is_needless or signs.looks_generated(value, _KEY_LENGTH):
            return MASK
        value = masked(value)
        if value != MASK and (not is_word or hint.startswith("input")):
            self.real_values[re.sub(r"(\.\d+)+$", "", hint) or hint] = None
        return value

    def _entries(self, entries: Mapping[Any, Any], hint: str, always: Container[Any]) -> str:
        """A dictionary of the entries that the code reads, and of those whose keys are `always`."""
        pairs = []
        for key, item in entries.items():
            is_read = not isinstance(key, str) or key in always or key in self.needs.names
            if not (is_read or self.needs.keeps_settings):
                self.left_out.add(key)
                continue
            name = masked(key) if isinstance(key, str) else key
            try:
                with self._reading(is_read and not self._in_unread_entry):
                    value = self.expression(item, f"{hint}.{name}")
            except UnwritableError:
                if is_read:
                    raise
                self.left_out.add(key)
                continue
            written_key = repr(name) if isinstance(key, str) else self.expression(key, hint)
            pairs.append(f"{written_key}: {value}")
        return f"{{{', '.join(pairs)}}}"

    @contextlib.contextmanager
    def _reading(self, is_read: bool) -> Iterator[None]:
        earlier, self._in_unread_entry = self._in_unread_entry, not is_read
        try:
            yield
        finally:
            self._in_unread_entry = earlier

    def _container(self, value: Any, hint: str) -> str:
        if isinstance(value, Mapping):
            # A batch is often passed on whole, as in `model(**batch)`.
            tensors = {key for key, item in value.items() if isinstance(item, Tensor | nn.Module)}
            return self._entries(value, hint, always=tensors)
        is_plain = not any(isinstance(item, Tensor | nn.Module) for item in value)
        if is_plain and len(value) > _LONGEST_SHAPE:
            self.real_values[hint] = None
        items = ", ".join(self.expression(item, f"{hint}.{n}") for n, item in enumerate(value))
        if hasattr(value, "_fields"):
            return f"{self._reference(type(value))}({items})"
        if isinstance(value, tuple):
            return f"({items},)" if len(value) == 1 else f"({items})"
        return f"[{items}]" if isinstance(value, list) else f"set([{items}])"

    def _instance(self, value: Any, hint: str) -> str:
        if isinstance(value, nn.Module):
            value = uncompiled(value)
            attributes = contents.plain_attributes(value)
            always = {"training", *(attributes.keys() - vars(value).keys())}
        elif hasattr(value, "__dict__"):
            attributes, always = vars(value), set()
        else:
            raise UnwritableError(f"{hint} is a {type(value).__name__}")
        if _INSTANCE not in self.definitions:
            self.definitions.append(_INSTANCE)
        kind = self._reference(type(value))
        return f"instance({kind}, {self._entries(attributes, hint, always)})"

    def _reference(self, value: Any) -> str:
        """A class or a function: the user's own is copied, and a library's is imported."""
        module = sys.modules.get(getattr(value, "__module__", None) or "")
        name = value.__name__
        if module is None or not name.isidentifier():
            raise UnwritableError(f"{value!r} cannot be imported or copied")
        if not _is_users(vars(module)):
            package = module.__name__.partition(".")[0]
            if package != "torch":
                self.imports[f"import {module.__name__}"] = package
            if package == "torch" and getattr(nn, name, None) is value:
                return f"torch.nn.{name}"
            return f"{module.__name__}.{name}"
        if "<locals>" not in value.__qualname__:
            self._define(vars(module), value.__qualname__.partition(".")[0])
            return str(value.__qualname__)
        if name not in self._defined:
            self._defined.add(name)
            functions = vars(value).values() if inspect.isclass(value) else [value]
            closures = [inspect.getclosurevars(f) for f in functions if inspect.isfunction(f)]
            outer = {key: item for each in closures for key, item in each.nonlocals.items()}
            self._copy(textwrap.dedent(inspect.getsource(value)), vars(module) | outer, value)
        return str(name)

    def _define(self, namespace: Mapping[str, Any], name: str) -> None:
        """Makes `name` mean in the script what it means in this namespace."""
        if name in self._defined or name not in namespace or name.startswith("__"):
            return
        value = namespace[name]
        if text := _definition(namespace, name):
            self._defined.add(name)
            self._copy(text, namespace, value)
        elif inspect.ismodule(value):
            alias = "" if name == value.__name__ else f" as {name}"
            self.imports[f"import {value.__name__}{alias}"] = value.__name__.partition(".")[0]
        else:
            with self._reading(True):
                expression = self.expression(value, name)
            self._defined.add(name)
            if 't["' in expression:
                self.statements += [f"global {name}", f"{name} = {expression}"]
            elif expression != name:
                self.definitions.append(f"{name} = {expression}")

    def _copy(self, text: str, namespace: Mapping[str, Any], defined: Any) -> None:
        names = self.needs.names | needs.abstract_methods(defined)
        text, lacking = needs.without_unused_members(text, names)
        self.left_out |= lacking
        text = masked_python(text)
        self.named |= needs.names_in_source(text)
        for name in _free_names(text):
            self._define(namespace, name)
        self.definitions.append(text.strip())


def _short_input_names(graph: fx.Graph) -> dict[str, str]:
    """`l_self_modules_head_parameters_bias_` becomes `head_bias`, unless that name is taken."""
    inputs = [node.name for node in graph.find_nodes(op="placeholder")]
    wanted = {name: _PATH_NOISE.sub("", name).strip("_") for name in inputs}
    taken = [node.name for node in graph.nodes] + list(wanted.values())
    return {
        name: short if short.isidentifier() and taken.count(short) == 1 else name
        for name, short in wanted.items()
    }


def _free_names(text: str) -> list[str]:
    """The names that this source uses and does not bind itself."""
    nodes = list(ast.walk(ast.parse(text)))
    used = [node for node in nodes if isinstance(node, ast.Name)]
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in used if isinstance(node.ctx, ast.Store)}
    for node in nodes:
        if isinstance(node, ast.Global):
            local -= set(node.names)
    return list(dict.fromkeys(node.id for node in used if node.id not in local))


def _is_users(namespace: Mapping[str, Any]) -> bool:
    file = namespace.get("__file__") or ""
    is_built_in = sources.public_name(file).startswith("compiletui/")
    return sources.is_model_code(file) and (is_built_in or not sources.is_installed(file))


def _definition(namespace: Mapping[str, Any], name: str) -> str | None:
    """The text of a `def` or `class` at the top of the user's file, with its decorators."""
    if not _is_users(namespace):
        return None
    lines = linecache.getlines(str(Path(namespace["__file__"])))
    for node in reversed(ast.parse("".join(lines)).body):
        if isinstance(node, _DEFINITIONS) and node.name == name:
            first = min(each.lineno for each in (node, *node.decorator_list))
            return "".join(lines[first - 1 : node.end_lineno])
    return None
