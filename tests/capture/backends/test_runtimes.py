"""TensorRT, and ONNX Runtime on a GPU, cannot run here. These tests use stand-ins for them."""

import dataclasses
import importlib.machinery
import sys
import types

import pytest
import torch
from torch import nn
from torch._dynamo.backends import registry

from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture.backends import dispatch, onnx
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.views.cells.snippet_lines import snippet_of
from tests.capture.backends.in_process import build

GPU = torch.device("cuda:0")


class TorchTensorRTModule(nn.Module):
    pass


@pytest.fixture
def tensorrt(monkeypatch):
    """Builds an engine unless `min_block_size` is large. Returns the options that it was given."""
    seen = {}

    def compiler(graph, inputs, options):
        seen.update(options)
        if options["min_block_size"] < 100:
            graph.add_module("_run_on_acc_0", TorchTensorRTModule())
        return graph

    names = ["disable_tf32", "min_block_size", "pass_through_build_failures"]
    package = types.ModuleType("torch_tensorrt")
    package.__spec__ = importlib.machinery.ModuleSpec("torch_tensorrt", None)
    package.CompilationSettings = dataclasses.make_dataclass("CompilationSettings", names)
    for name in ("torch_tensorrt", "torch_tensorrt.dynamo"):
        monkeypatch.setitem(sys.modules, name, package)
    monkeypatch.setitem(registry._BACKENDS, "tensorrt", None)
    monkeypatch.setitem(registry._COMPILER_FNS, "tensorrt", compiler)
    return seen


def run(backend, **params):
    built = build("tiny-module", **params)
    compiled = dispatch.apply(BackendSpec.parse(backend), built)
    compiled.step(built).run(1)
    return compiled.variant


@pytest.mark.parametrize(
    ("backend", "matmul", "disabled"),
    [
        ("tensorrt", "highest", True),
        ("tensorrt", "high", False),
        ("tensorrt+disable_tf32=false", "highest", False),
    ],
)
def test_tensorrt_uses_tf32_only_if_eager_does(backend, matmul, disabled, tensorrt):
    variant = run(backend, matmul=matmul)
    assert (tensorrt["disable_tf32"], variant.notices) == (disabled, [])
    compilation = Compilation(1, added_options=variant.added_options)
    code = snippet_of(CellPlan("0", "model.py", {}, backend, "cuda:0"), compilation)
    assert f'"disable_tf32": {disabled}' in code


def test_tensorrt_refuses_an_unknown_option(tensorrt):
    with pytest.raises(UsageError, match="did you mean 'min_block_size'"):
        dispatch.require(BackendSpec.parse("tensorrt+min_blocksize=3"), GPU)


def test_tensorrt_says_when_it_built_no_engine(tensorrt):
    variant = run("tensorrt+min_block_size=100")
    assert [notice.code for notice in variant.notices] == ["left-uncompiled"]


def test_onnx_runtime_names_the_nodes_that_it_gave_to_the_cpu(monkeypatch):
    """A real session on the CPU is what one for a GPU becomes when every node falls back."""
    pytest.importorskip("onnxruntime")
    real = onnx.fallback_notices
    monkeypatch.setattr(onnx, "fallback_notices", lambda session, _: real(session, GPU))
    (notice,) = dispatch.apply(BackendSpec("onnxruntime"), build("tiny-module")).warnings
    assert notice.code == "cpu-fallback"
    assert "on the CPU, such as Mul" in notice.message
