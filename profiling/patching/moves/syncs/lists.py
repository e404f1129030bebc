"""A list that gets a tensor in each step, and is converted in place when the loop ends."""

from collections.abc import Callable
from dataclasses import dataclass

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.loop import find_step
from compiletui.profiling.patching.moves.syncs import holders
from compiletui.profiling.patching.moves.syncs.sites import is_in_every_step
from compiletui.profiling.patching.rewriter import SourceRewriter


@dataclass(frozen=True)
class KeptList:
    """Code after the loop finds in it what it always did."""

    file: UserFile
    name: str
    loop: cst.CSTNode
    reads: tuple[cst.CSTNode, ...]
    """Those that may run before the loop has ended: the list, a slice of it or an item."""
    conversion: str
    """Code in which `{0}` is an item, which may have been converted before."""

    def rewrite(self, rewriter: SourceRewriter) -> None:
        if "torch" in self.conversion:
            rewriter.need_import(self.file, self.loop, "torch")
        rewriter.insert_after(self.file, self.loop, f"{self.name}[:] = {self._all(self.name)}")
        for node in self.reads:
            rewriter.replace(self.file, node, self._converting(node))

    def _all(self, code: str) -> str:
        return f"[{self.conversion.format('each')} for each in {code}]"

    def _converting(self, node: cst.CSTNode) -> Callable[[cst.CSTNode], cst.CSTNode]:
        code = self._all(self.file.code(node))
        if m.matches(node, m.Subscript(slice=[m.SubscriptElement(m.Index())])):
            code = self.conversion.format(self.file.code(node))
            code = f"({code})" if " if " in self.conversion else code
        return lambda _: cst.parse_expression(code)


def kept_list(job: ScriptJob, file: UserFile, append: cst.Call, conversion: str) -> KeptList:
    owner = cst.ensure_type(cst.ensure_type(append.func, cst.Attribute).value, cst.Name)
    loop, bindings = find_step(job).loop, holders.bindings(file, owner, owner.value)
    empty = m.List([]) | m.Call(m.Name("list"), [])
    making = m.Assign([m.AssignTarget()], empty | m.Tuple([m.ZeroOrMore(m.Element(empty))]))
    starts = [file.nearest(cst.Assign, each.node) for each in bindings]
    is_own = all(each and m.matches(each, making) for each in starts)
    if not is_own or loop not in file.around(append):
        raise CannotEditError(f"the list at {file.where(append)} may be read under another name")
    if m.findall(loop, m.Return() | m.Yield()) or file.nearest(cst.Try, loop):
        raise CannotEditError(f"the loop at {file.where(loop)} may be left with tensors in a list")
    reads = []
    for node in holders.reads(file, bindings):
        is_after = file.line(node) > file.lines(loop)[-1] and file.scope(node) is file.scope(owner)
        if node is not owner and not is_after and not _ignores_items(file, node):
            reads.append(_early_read(job, file, node, loop))
    return KeptList(file, owner.value, loop, tuple(reads), conversion)


def _ignores_items(file: UserFile, node: cst.Name) -> bool:
    call = file.nearest(cst.Call, node)
    return call is not None and file.code(call) in (f"len({node.value})", f"{node.value}.clear()")


def _early_read(job: ScriptJob, file: UserFile, node: cst.Name, loop: cst.CSTNode) -> cst.CSTNode:
    """It gets a converted copy, so it must be rare, and neither change the list nor keep it."""
    user = file.parent(node)
    is_part = isinstance(user, cst.Subscript) and user.value is node
    is_inside = loop in file.around(node)
    if is_in_every_step(job, file, node):
        raise CannotEditError(f"the list is read in every step, at {file.where(node)}")
    if not is_inside or not (is_part or isinstance(user, cst.Arg)):
        raise CannotEditError(f"the use of the list at {file.where(node)} cannot be followed")
    return user if is_part and user else node
