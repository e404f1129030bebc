"""Torch's global switches, which a patch sets below the script's imports."""

from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.edit import Rewrite
from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.rewriter import SourceRewriter


def last_import(job: ScriptJob) -> tuple[UserFile, cst.BaseStatement]:
    """The script's last one before it trains. So whatever the script sets itself still holds."""
    if job.facts.script is None:
        raise CannotEditError("the command's script is not one of your own files")
    file = job.file(job.facts.script)
    outermost = [(call.site, *call.callers)[-1] for call in job.facts.calls]
    outermost += [made.sites[-1] for made in job.facts.made if made.sites and made.is_used]
    running = [site.line for site in outermost if site.file == job.facts.script]
    start = min(running, default=file.lines(file.module).stop)
    imports = [each for each in file.module.body if _imports(each) and file.line(each) < start]
    if not imports:
        raise CannotEditError(f"{file.path.name} imports nothing at its top level")
    return file, imports[-1]


def below_imports(job: ScriptJob, code: str, *modules: str) -> Rewrite:
    def rewrite(rewriter: SourceRewriter) -> None:
        file, statement = last_import(job)
        for module in ("torch", *modules):
            rewriter.need_import(file, statement, module)
        rewriter.insert_after(file, statement, code)

    return rewrite


def turn_on(rewriter: SourceRewriter, job: ScriptJob, switch: str) -> None:
    below_imports(job, f"\n\ntorch.backends.{switch} = True")(rewriter)


def settings_of(job: ScriptJob, owner: str, name: str) -> Iterator[tuple[UserFile, cst.Assign]]:
    """Where the script assigns to such a switch as `cudnn.benchmark`."""
    for file, statement in own_code.search(job, cst.Assign, name):
        if own_code.chain(statement.targets[0].target)[-2:] == [owner, name]:
            yield file, statement


def is_conditional(file: UserFile, node: cst.CSTNode) -> bool:
    tests = (each.test for each in file.around(node) if isinstance(each, cst.If))
    return any("__name__" not in file.code(test) for test in tests)


def _imports(statement: cst.BaseStatement) -> bool:
    if not isinstance(statement, cst.SimpleStatementLine):
        return False
    return isinstance(statement.body[0], cst.Import | cst.ImportFrom)
