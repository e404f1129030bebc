"""Making zeros, ones and the like on the GPU, where a step makes them on the host and copies them.

    torch.zeros(n, 128).to(device)        torch.zeros(n, 128, device=device)

Random numbers are left alone, since the GPU's generator would draw others.
"""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import OwnCall, ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.data.pinned_copies import is_blocking_upload
from compiletui.profiling.patching.rewriter import SourceRewriter

_FILLS = frozenset(f"torch.{name}" for name in ("zeros", "ones", "full", "empty", "eye"))


def propose(job: ScriptJob) -> Iterator[Edit]:
    found = copied_constants(job)
    if not job.gpu or not found:
        return

    def rewrite(rewriter: SourceRewriter) -> None:
        for copy in found:
            rewriter.replace(copy.file, copy.node, _made_there)

    yield Edit(
        "constants-on-gpu",
        "constants made on the GPU",
        "Copying a new tensor from the host waits for the GPU, and filling it there does not.",
        own_code.location(found[0].file, found[0].node),
        rewrite,
        answers=("host-sync", "unpinned-copy"),
    )


def copied_constants(job: ScriptJob) -> list[OwnCall]:
    """The calls of `to` and `cuda` that most steps make on such a tensor."""
    usual = (call for call in job.calls() if job.is_usual(call.seen.count))
    return [call for call in usual if is_blocking_upload(job, call) and _copies_a_constant(call)]


def _copies_a_constant(copy: OwnCall) -> bool:
    method = copy.node.func
    made = method.value if isinstance(method, cst.Attribute) else None
    if not isinstance(made, cst.Call) or calls.unpacks(made) or not copy.seen.receiver:
        return False
    names = set(copy.file.imported_names(made.func))
    # A range of floats may be rounded in another way there.
    counts = "torch.arange" in names and "int" in copy.seen.receiver.dtype
    keywords = {each.keyword.value for each in made.args if each.keyword}
    only_moves = len(copy.node.args) == (1 if copy.seen.callee == "Tensor.to" else 0)
    return bool(names & _FILLS or counts) and keywords <= {"dtype"} and only_moves


def _made_there(copy: cst.Call) -> cst.Call:
    method = cst.ensure_type(copy.func, cst.Attribute)
    device = '"cuda"'
    if method.attr.value == "to":
        device = cst.Module([]).code_for_node(copy.args[0].value)
    made = calls.with_argument(cst.ensure_type(method.value, cst.Call), "device", device)
    return made.with_changes(lpar=[*copy.lpar, *made.lpar], rpar=[*made.rpar, *copy.rpar])
