"""A `deepcopy` of tensors, as clones. A form that does not fit the value fails in its trial."""

from collections.abc import Iterator

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.cures import sites
from compiletui.profiling.records.causes.cause import CompileCause

_FORMS = {
    "tensor": "{0}.detach().clone()",
    "dict": "{{key: each.detach().clone() for key, each in {0}.items()}}",
    "list": "[each.detach().clone() for each in {0}]",
}


def cures(job: ScriptJob) -> Iterator[Edit]:
    for site in sites.own_sites(job, CompileCause.DEEPCOPY):
        found = [call for call in site.calls() if own_code.last_name(call) == "deepcopy"]
        if len(found) != 1 or len(found[0].args) != 1:
            continue
        copied = sites.operand(site.file, found[0].args[0].value)
        for kind, form in _FORMS.items():
            rewrite = sites.replacing(site.file, found[0], form.format(copied))
            name, reason = f"{site.name('copy')}:{kind}", "Dynamo can trace a clone."
            yield sites.cure(name, f"`clone()` of the {kind}", reason, site.events, rewrite)
