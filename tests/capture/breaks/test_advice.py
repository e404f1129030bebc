"""What is said of breaks and recompiles inside libraries."""

import pytest

from compiletui.profiling.analysis.findings.wording import breaks, recompiles
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent, EventKind, StackFrame

CALL = StackFrame("/home/me/train.py", 9, "main", own=True)


def inside(file, function, cause, kind=EventKind.BREAK):
    stack = CALL, StackFrame(file, 5, function)
    return CompileEvent(kind, "reason", file, 5, cause=cause, stack=stack)


@pytest.mark.parametrize(
    ("file", "function", "cause", "words"),
    [
        ("transformers/modeling_utils.py", "Model.loss_function", "logging", "model.loss_type"),
        ("torchvision/ops/boxes.py", "nms", "output-shape", "only a setting can help: set"),
        ("timm/layers/drop.py", "drop", "branch", "You cannot mend this"),
        ("/usr/lib/python3.11/copy.py", "deepcopy", "deepcopy", ".clone()"),
        ("compiletui/workloads/builders/lessons.py", "forward", "branch", "torch.where"),
    ],
)
def test_nobody_is_told_to_edit_a_library(file, function, cause, words):
    assert words in breaks.advice(inside(file, function, CompileCause(cause)))


def test_a_break_in_a_library_names_the_users_line():
    event = inside("timm/layers/drop.py", "drop", CompileCause.BRANCH)
    assert breaks.message(event).endswith("It is in timm's drop, reached from train.py:9.")


@pytest.mark.parametrize(("cause", "words"), [("length", "cannot mend"), ("size", "dynamic=True")])
def test_in_a_library_only_a_recompile_that_the_caller_causes_can_be_mended(cause, words):
    event = inside("timm/utils.py", "wrapper", CompileCause(cause), EventKind.RECOMPILE)
    assert words in recompiles.advice(event)
