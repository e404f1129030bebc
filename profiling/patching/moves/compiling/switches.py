"""Turning on, or up, the compiling that a script already provides for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching import calls
from compiletui.profiling.patching.edit import Rewrite
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import switches
from compiletui.profiling.patching.moves.compiling.shapes import has_static_shapes
from compiletui.profiling.patching.moves.compiling.writing import HAS_GPU
from compiletui.profiling.patching.moves.trainers import training_arguments
from compiletui.profiling.patching.names import files_with, mention
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.patches.code import ValueKind

_STATIC_SHAPES = "torch._dynamo.config.automatic_dynamic_shapes = False"


@dataclass(frozen=True)
class CompileSwitch:
    """A place where the script says whether, or how, it compiles."""

    file: UserFile
    node: cst.CSTNode
    rewrite: Rewrite
    in_words: str | None = None


def flag(job: ScriptJob) -> CompileSwitch | None:
    """The variable or option that decides whether a compile call runs."""
    for file, call in compile_calls(job):
        choice = file.nearest(cst.If, call)
        if not choice or choice.body not in file.around(call):
            continue
        is_flag = re.fullmatch(r"[\w.]*compile\w*", file.code(choice.test), re.IGNORECASE)
        if is_flag and _keeps_checkpoints(job, file, call):
            switch = _turned_on(job, file, choice.test)
            return switch and _kept_static(job, switch, file, call)
    return None


def _kept_static(
    job: ScriptJob, switch: CompileSwitch, file: UserFile, call: cst.Call
) -> CompileSwitch:
    has_chosen = calls.unpacks(call) or calls.argument(call, "dynamic")
    if switch.in_words or has_chosen or not has_static_shapes(job):
        return switch

    def rewrite(rewriter: SourceRewriter) -> None:
        switch.rewrite(rewriter)
        rewriter.replace(file, call, lambda old: calls.with_argument(old, "dynamic", "False"))

    return replace(switch, rewrite=rewrite)


def trainer_setting(job: ScriptJob) -> CompileSwitch | None:
    settings = training_arguments(job)
    if settings is None:
        return None

    def rewrite(rewriter: SourceRewriter) -> None:
        settings.set(rewriter, "torch_compile", f"{HAS_GPU} > 0" if job.gpu else "True")
        if job.compiler != "inductor":
            settings.set(rewriter, "torch_compile_backend", f'"{job.compiler}"')
        if has_static_shapes(job):
            # TrainingArguments has no setting for `dynamic=False`.
            switches.below_imports(job, _STATIC_SHAPES)(rewriter)
        if job.gpu:
            rewriter.need_import(settings.file, settings.call, "torch")
            # Unless it is told not to, the Trainer turns TF32 on whenever it compiles.
            has_tf32 = job.facts.settings["tf32"] or rewriter.has("tf32")
            if not has_tf32 and settings.given("tf32") is None:
                settings.set(rewriter, "tf32", "False")

    words = settings.in_words("torch_compile", "True")
    return CompileSwitch(settings.file, settings.call, rewrite, words)


def own_mode(job: ScriptJob, mode: str) -> CompileSwitch | None:
    """Gives a mode to the script's compile calls, unless it has chosen for itself."""
    found = list(compile_calls(job))
    for _, call in found:
        chosen = (calls.argument(call, name) for name in ("mode", "options", "backend"))
        if calls.unpacks(call) or any(chosen):
            return None

    def rewrite(rewriter: SourceRewriter) -> None:
        for file, call in found:
            rewriter.replace(file, call, lambda old: calls.with_argument(old, "mode", f'"{mode}"'))

    return CompileSwitch(*found[0], rewrite) if found else None


def compile_calls(job: ScriptJob) -> Iterator[tuple[UserFile, cst.Call]]:
    for file in files_with(job, "compile("):
        for call in file.find(cst.Call):
            if "torch.compile" in file.imported_names(call.func):
                yield file, call
            elif isinstance(call.func, cst.Attribute) and call.func.attr.value == "compile":
                owner = job.value(file, call.func.value)
                if owner and owner.kind == ValueKind.MODULE:
                    yield file, call


def _keeps_checkpoints(job: ScriptJob, file: UserFile, call: cst.Call) -> bool:
    """`model = torch.compile(model)` puts `_orig_mod.` before each key that is saved."""
    if not call.args:
        return True
    return bool(mention(job, "_orig_mod")) or not mention(job, r"state_dict|torch\.save")


def _turned_on(job: ScriptJob, file: UserFile, test: cst.BaseExpression) -> CompileSwitch | None:
    name = file.code(test).rpartition(".")[2]
    spelt = re.compile(rf"(--)?(no[-_])?([\w-]+\.)*{name.replace('_', '[-_]')}(=.*)?")
    typed = next(filter(spelt.fullmatch, job.command[1:]), None)
    if typed:
        words = f"Turn compiling on in your command, where `{typed}` turns it off."
        return CompileSwitch(file, test, _setting_true(file, test), words)
    is_off = m.Name("False")
    assignment = m.Assign([m.AssignTarget(m.Name(name))], is_off)
    for found in m.findall(file.module, assignment | m.AnnAssign(m.Name(name), value=is_off)):
        assert isinstance(found, cst.Assign | cst.AnnAssign)
        assert found.value is not None
        return CompileSwitch(file, found, _setting_true(file, found.value))
    for call in file.find(cst.Call):
        options = [file.code(each.value)[1:-1] for each in call.args if not each.keyword]
        action = calls.argument(call, "action")
        if action and "store_true" in file.code(action) and any(map(spelt.fullmatch, options)):
            return CompileSwitch(file, call, _on_by_default(file, call))
    return None


def _setting_true(file: UserFile, node: cst.CSTNode) -> Rewrite:
    return lambda rewriter: rewriter.replace(file, node, lambda _: cst.Name("True"))


def _on_by_default(file: UserFile, option: cst.Call) -> Rewrite:
    def changed(old: cst.Call) -> cst.Call:
        new = calls.with_argument(old, "action", "argparse.BooleanOptionalAction")
        return calls.with_argument(new, "default", "True")

    def rewrite(rewriter: SourceRewriter) -> None:
        rewriter.need_import(file, option, "argparse")
        rewriter.replace(file, option, changed)

    return rewrite
