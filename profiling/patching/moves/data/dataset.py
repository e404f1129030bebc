"""Whether a data set gives the same samples when workers read copies of it."""

import contextlib
from collections.abc import Iterator

import libcst as cst
from libcst import metadata

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.loop import find_step
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.data.loader import WrittenLoader
from compiletui.profiling.records.patches.code import MadeObject, SeenValue, ValueKind

_OPEN_FILES = {"_io._IOBase", "h5py._hl.files.File", "sqlite3.Connection", "_socket.socket"}
_GENERATORS = {
    "random.Random",
    "numpy.random.mtrand.RandomState",
    "numpy.random._generator.Generator",
    "torch._C.Generator",
}
_READING = ("__getitem__", "__getitems__", "__call__")
_CHANGING = ("append", "extend", "pop", "popleft", "update", "shuffle")


def why_no_more_workers(made: MadeObject) -> str | None:
    """What the objects themselves show."""
    if made.settings.get("is_iterable"):
        return (
            "each worker reads all of an IterableDataset, or else a share that depends on their "
            "number, so the batches would change"
        )
    if made.settings.get("holds_device_tensors") or made.settings.get("gives_device_tensors"):
        return "the data set's tensors are on the GPU, which a worker cannot use"
    if made.settings.get("num_workers"):
        return None
    if _OPEN_FILES.intersection(made.holds):
        return "the data set holds an open file, whose position the workers would share"
    if _GENERATORS.intersection(made.holds):
        return "the data set holds a random generator, so every worker would draw the same numbers"
    return None


def change_by_itself(loader: WrittenLoader) -> str | None:
    """Where the data set alters its own attributes as it is read."""
    for file, method in _methods(loader):
        if method.name.value in _READING:
            for node in file.nodes(method):
                if any(own_code.chain(each)[0] == "self" for each in own_code.targets_of(node)):
                    return file.where(node)
            for call in file.find(cst.Call, method):
                names = own_code.chain(call)
                if names[0] == "self" and len(names) > 2 and names[-1] in _CHANGING:
                    return file.where(call)
    return None


def change_during_epoch(loader: WrittenLoader) -> str | None:
    """Where the loop over the batches alters the data set, or its sampler."""
    samplers = filter(None, map(loader.argument, ("sampler", "batch_sampler")))
    names = _names(loader) | {"sampler", *map(own_code.last_name, samplers)} - {""}
    loop = None
    with contextlib.suppress(CannotEditError):
        loop = find_step(loader.job).loop
    for file, node in _changes(loader, names):
        if (loop and loop in file.around(node)) or loader.job.runs_per_step(file, node):
            return file.where(node)
    return None


def any_change(loader: WrittenLoader) -> str | None:
    """Where the script may alter the data set, once the loader is made."""
    return next((file.where(node) for file, node in _changes(loader, _names(loader))), None)


def _changes(loader: WrittenLoader, names: set[str]) -> Iterator[tuple[UserFile, cst.CSTNode]]:
    maker = loader.file.nearest(cst.FunctionDef, loader.call)
    found: list[tuple[UserFile, cst.CSTNode]] = list(_rebound_globals(loader))
    for file, statement in own_code.nodes(loader.job, *names):
        chains = [each for each in _changed_by(statement) if names.intersection(each)]
        if not chains:
            continue
        variables = loader.job.variables(file, statement)
        if not all(_is_a_model_apart(loader, variables.get(".".join(each))) for each in chains):
            found.append((file, statement))
    for file, node in found:
        function = file.nearest(cst.FunctionDef, node)
        is_beside = file is loader.file and function is maker
        is_earlier = is_beside and file.line(node) < file.line(loader.call)
        if not is_earlier and not (function and function.name.value in ("__init__", *_READING)):
            yield file, node


def _is_a_model_apart(loader: WrittenLoader, value: SeenValue | None) -> bool:
    """A model may share its name with a part of the data set, as with `config.model`."""
    if value is None or value.kind not in (ValueKind.MODULE, ValueKind.OPTIMIZER):
        return False
    return value.classes[0] not in loader.made.holds


def _changed_by(statement: cst.CSTNode) -> list[list[str]]:
    """The names that lead to each object that it may alter. An unused result is a sign of that."""
    if isinstance(statement, cst.Expr) and isinstance(statement.value, cst.Call):
        call = statement.value
        changed = [own_code.chain(call)[:-1]]
        if own_code.last_name(call) == "shuffle":
            changed += [own_code.chain(each.value) for each in call.args]
        return changed
    chains = [own_code.chain(target) for target in own_code.targets_of(statement)]
    return chains if isinstance(statement, cst.AugAssign) else [each[:-1] for each in chains]


def _names(loader: WrittenLoader) -> set[str]:
    """Those by which the script may reach the data set, or something that it was made from."""
    names = {"dataset", *(cls.name.value for _, cls in _classes(loader))}
    for function in loader.job.facts.functions:
        for name, value in function.variables.items():
            kind = value.classes[0] if value.kind == ValueKind.OTHER and value.classes else ""
            if kind in loader.made.holds and not kind.startswith(("builtins.", "pathlib.")):
                names.add(name.rpartition(".")[2])
    given = loader.argument("dataset")
    if given:
        names.add(own_code.last_name(given))
        assigned = own_code.assignments_to(loader.job, own_code.last_name(given))
        for file, value_node in [(loader.file, given), *assigned]:
            arguments = (each.value for each in file.find(cst.Arg, value_node))
            names.update(each.value for each in arguments if isinstance(each, cst.Name))
    return names - {"self", ""}


def _rebound_globals(loader: WrittenLoader) -> Iterator[tuple[UserFile, cst.CSTNode]]:
    """Assignments to the globals that it reads, such as the epoch's number."""
    for file, method in _methods(loader):
        if method.name.value == "__init__":
            continue
        scope = file.scope(method.body.body[0])
        for access in scope.accesses:
            if file is not loader.file and len(access.referents) <= 1:
                continue
            for each in access.referents:
                is_global = isinstance(each.scope, metadata.GlobalScope)
                if is_global and type(each) is metadata.Assignment and type(each.node) is cst.Name:
                    yield file, each.node


def _methods(loader: WrittenLoader) -> Iterator[tuple[UserFile, cst.FunctionDef]]:
    for file, cls in _classes(loader):
        yield from ((file, method) for method in file.find(cst.FunctionDef, cls))


def _classes(loader: WrittenLoader) -> Iterator[tuple[UserFile, cst.ClassDef]]:
    """The user's own, among those that it holds."""
    foreign = ("builtins.", "torch.", "typing.")
    held = {name.rpartition(".")[2] for name in loader.made.holds if not name.startswith(foreign)}
    for file, cls in own_code.search(loader.job, cst.ClassDef, *(f"class {n}" for n in held)):
        if cls.name.value in held:
            yield file, cls
