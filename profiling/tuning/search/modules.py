"""What the search can tell from the classes and paths of a model's modules."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from compiletui.profiling.records.state import Status
from compiletui.profiling.tuning.search.facts import Result, TuningSubject

_CONTAINERS = ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict", "Sequential")
_STANDARD_LAYER = re.compile(
    r"Linear|Embedding|Identity|Flatten|Dropout(\dd)?|Conv(Transpose)?\dd|(Adaptive)?(Max|Avg)Pool\dd"
    r"|(Batch|Instance)Norm\dd|(Layer|Group|RMS)Norm|(Re|GE|Si)LU|Tanh|Sigmoid|Softmax"
)


def is_inside(path: str, outer: str) -> bool:
    return not outer or path == outer or path.startswith(outer + ".")


def blocks(classes: Mapping[str, str]) -> list[str]:
    """The paths of the modules that have parts, and a sibling of their own class."""
    parents = {path.rpartition(".")[0] for path in classes if path}
    siblings = Counter((path.rpartition(".")[0], name) for path, name in classes.items() if path)
    return [
        path
        for path, name in classes.items()
        if path in parents and siblings[path.rpartition(".")[0], name] > 1
    ]


def innermost_blocks(classes: Mapping[str, str]) -> list[str]:
    """Leaves out the stages that hold numbered blocks themselves."""
    found = [path for path in blocks(classes) if classes[path] not in _CONTAINERS]
    numbered = [path for path in found if path.rpartition(".")[2].isdigit()] or found
    return [p for p in numbered if not any(q != p and is_inside(q, p) for q in numbered)]


def block_kinds(subject: TuningSubject) -> Sequence[Sequence[str]]:
    """Blocks of one kind share a compiled graph. Without a profile, all count as one kind."""
    found = innermost_blocks(subject.classes)
    return subject.block_kinds or ([found] if found else [])


def count_inside(classes: Mapping[str, str], outer: Iterable[str]) -> int:
    """How many modules with code of their own lie inside any of these."""
    roots = list(outer)
    own = (path for path, name in classes.items() if name not in _CONTAINERS)
    return sum(any(is_inside(path, root) for root in roots) for path in own)


def convolves(classes: Mapping[str, str]) -> bool:
    return any("Conv" in name and "2d" in name for name in classes.values())


def suspects(classes: Mapping[str, str], broken: Result, cleared: Iterable[str]) -> list[str]:
    """The classes to leave out of a candidate that is wrong or fails, the likeliest culprit first.

    `cleared` are modules that another candidate compiled correctly. Of the rest, a class comes
    early if the error names it, or if it holds the last wrong gradient, since an error in backward
    spoils every gradient before it. The model's own classes come before torch's standard layers,
    and small ones before large ones, because leaving those out costs least.
    """
    paths, innocent = list(classes), list(cleared)
    last_wrong, named = _last_wrong_gradient(broken), _named_by_fault(broken)
    scope = broken.compiled_paths or ("",)

    def suspicion(path: str) -> tuple[bool, bool, bool, int]:
        name, size = classes[path], sum(is_inside(other, path) for other in paths)
        holds_it = last_wrong is not None and is_inside(last_wrong, path)
        return name not in named, bool(_STANDARD_LAYER.fullmatch(name)), not holds_it, size

    compiled = [
        path
        for path in paths
        if classes[path] not in _CONTAINERS and not any(is_inside(path, p) for p in innocent)
        if any(path != outer and is_inside(path, outer) for outer in scope)
    ]
    return list(dict.fromkeys(classes[path] for path in sorted(compiled, key=suspicion)))


def _last_wrong_gradient(broken: Result) -> str | None:
    """The path of its weight in the model, if nothing but gradients is wrong."""
    wrong = broken.wrong_tensors
    if wrong and all(row.role.is_gradient and not row.called for row in wrong):
        return wrong[-1].path
    return None


def _named_by_fault(broken: Result) -> set[str]:
    """The classes whose calls were wrong, or else the words of the exception that was raised."""
    if broken.status is Status.WRONG:
        return {row.called for row in broken.wrong_tensors}
    return set(re.findall(r"\w+", broken.decisive.error or ""))


def own_innermost(classes: Mapping[str, str], among: Iterable[str]) -> list[str]:
    """Those classes that are not torch's standard layers, and hold none of the others."""
    own = [name for name in among if not _STANDARD_LAYER.fullmatch(name)]
    paths = [path for path, name in classes.items() if name in own]
    outer = {classes[p] for p in paths if any(q != p and is_inside(q, p) for q in paths)}
    return [name for name in own if name not in outer]
