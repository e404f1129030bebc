"""What arrives in a worker, and what is refused. The cells here are run as a shell runs them."""

import importlib
import linecache
import os
import subprocess
import sys
import textwrap
import types

import pytest
import torch

import compiletui
from compiletui.errors import CompiletuiError
from compiletui.folders import cache_folder
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.live import copies, sending
from compiletui.profiling.records.live import callers
from compiletui.profiling.records.live.folder import ObjectsFolder, require_objects
from tests.support import write_file

WORKER = """
import sys, torch
from pathlib import Path
from compiletui.profiling.capture.model import received

workload, copy, cache, answer = sys.argv[1:]
function, (call,) = received.builder_of(workload, copy, Path(cache)).build({}, torch.device("cpu"))
torch.save(function(*call.args, **call.kwargs), answer)
assert sys.modules["cloudpickle"].__file__.startswith(cache)
"""


@pytest.fixture
def cell(monkeypatch, tmp_path):
    """Runs a cell in a new `__main__`, and returns that."""
    main = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    monkeypatch.setenv("COMPILETUI_CACHE", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)

    def cell(code):
        text, name = textwrap.dedent(code), f"<cell {len(linecache.cache)}>"
        monkeypatch.setitem(linecache.cache, name, (0, None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), vars(main))
        return main

    cell("import functools, threading, torch; from torch import nn; x = torch.randn(2, 4)")
    yield cell
    sys.modules.pop("own_layers", None)


@pytest.fixture
def in_a_worker(warm_python, tmp_path):
    def in_a_worker(function, inputs):
        with sending.sent([(function, inputs)]) as sent:
            arguments = [*sent.workloads, sent.copy, cache_folder(), tmp_path / "answer.pt"]
            subprocess.run([warm_python.path, "-c", WORKER, *arguments], check=True)
        return torch.load(tmp_path / "answer.pt")

    return in_a_worker


def test_what_plain_pickling_refuses_or_breaks_arrives_whole(cell, in_a_worker):
    main = cell("""
        import dataclasses
        from torch.backends import cudnn
        aten = torch.ops.aten

        @dataclasses.dataclass
        class Config:
            power: int = 2

        class Double(torch.autograd.Function):
            forward = staticmethod(lambda context, x: 2 * x)
            backward = staticmethod(lambda context, gradient: 2 * gradient)

        @functools.lru_cache(3)
        def table(size):
            return torch.arange(size)

        @torch.compile(backend="eager")
        def compiled(x):
            return aten.neg(x)

        @torch.compiler.disable
        def left_out(x):
            return x + cudnn.enabled

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.config = Config()
                self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
                self.inner = torch.compile(nn.Linear(4, 4), backend="eager")
                self.tied = nn.Linear(4, 4)
                self.tied.weight = self.inner.weight
                self.tied.register_forward_hook(lambda module, inputs, output: output + 1)

            @functools.cached_property
            def shift(self):
                return table(4)

            @torch.no_grad()
            def forward(self, x):
                assert self.tied.weight is self.inner.weight and left_out._torchdynamo_disable
                x = self.tied(self.inner(self.normed(x))) ** self.config.power
                return left_out(compiled(Double.apply(x))) + self.shift

        model = Net()
    """)
    arrived = in_a_worker(main.model, main.x)
    with torch.compiler.set_stance("force_eager"):
        assert torch.equal(arrived, main.model(main.x))


def test_patches_switches_and_settings_arrive(cell, in_a_worker, tmp_path, monkeypatch, request):
    write_file(
        tmp_path / "own_layers.py",
        """
        SCALE = 1
        def activation(x): return x
        @torch.library.custom_op("own_layers::negated", mutates_args=())
        def negated(x: torch.Tensor) -> torch.Tensor: return -x
        class Layer(nn.Module):
            def forward(self, x): return activation(x) * SCALE
        """,
    )
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    main = cell("""
        import own_layers
        from own_layers import negated
        own_layers.SCALE, own_layers.activation = 5, lambda x: negated(x) + 1
        original = own_layers.Layer.forward

        @functools.wraps(original)
        def patched(self, x):
            return original(self, x), torch.get_float32_matmul_precision()

        own_layers.Layer.forward = patched
        torch.set_float32_matmul_precision("high")
    """)
    output, precision = in_a_worker(main.own_layers.Layer(), main.x)
    assert torch.equal(output, (1 - main.x) * 5)
    assert precision == "high"


def test_code_with_no_text_still_counts_as_the_models(cell, in_a_worker):
    """Otherwise the modules among its globals would be neither moved nor trained."""
    main = cell("from compiletui.profiling.capture.model import traversal; model = nn.ReLU()")
    code = "def step(x): return model and [name for name, _ in traversal.held_by(step)]"
    exec(compile(code, "<stdin>", "exec"), vars(main))
    assert in_a_worker(main.step, main.x) == ["model"]


def test_a_file_that_was_edited_since_its_import_is_refused(cell, tmp_path):
    file = write_file(tmp_path / "own_layers.py", "def layer(x): return x + 1")
    main = cell("import own_layers")
    write_file(file, "def layer(x): return x + 200")
    with pytest.raises(CompiletuiError, match=r"own_layers\.py has changed .* another layer"):
        compiletui.run((main.own_layers.layer, main.x))
    importlib.reload(main.own_layers)
    with sending.sent([(main.own_layers.layer, main.x)] * 2) as sent:
        assert sent.workloads == ("live:layer", "live:layer-2")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "f = nn.Sequential(nn.ReLU(), nn.ReLU()); f[1].state = {'lock': threading.Lock()}",
            "`model[1].state['lock']` is of type _thread.lock, which cannot be sent",
        ),
        (
            "BATCHES = (n for n in ())\nclass Net(nn.Module):\n"
            "    def forward(self, x): return next(BATCHES)\nf = Net()",
            "`BATCHES` (`BATCHES` is a global that Net.forward uses) is of type generator",
        ),
        (
            "def make(locks): return lambda x: locks\nf = make([threading.Lock()])",
            "`locks[0]` (`locks` is in the closure of make.<locals>.<lambda>) is of type",
        ),
        ("f, x = torch.sin, (x, threading.Lock())", "`inputs[1]` is of type _thread.lock"),
        ("f = torch.jit.trace(nn.ReLU(), x)", "is of type torch.ScriptModule, which cannot be"),
        ("f = nn.ReLU", "ReLU is a class"),
        ("f, x = torch.sin, 3", "the inputs must be a tensor"),
        ("f, x = x, torch.sin", "a pair (callable, inputs), not (Tensor, builtin_function"),
    ],
)
@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_what_cannot_be_sent_is_named_and_nothing_is_left(cell, home, code, message):
    main = cell(code)
    for function in (compiletui.run, compiletui.tune):
        with pytest.raises(CompiletuiError) as refusal:
            function((main.f, main.x))
        assert message in str(refusal.value)
    assert not [*home.iterdir(), *cache_folder().glob("objects/*")]


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_commands_words_are_not_taken_for_a_pair(kind):
    with pytest.raises(CompiletuiError, match="no-such-program"):
        compiletui.tune(kind(["no-such-program", "train.py"]))


def test_a_model_without_its_pair_and_a_name_without_objects_are_refused():
    with pytest.raises(CompiletuiError, match=r"as in run\(\(model, inputs\)\).* type ReLU"):
        compiletui.run(torch.nn.ReLU(), torch.ones(1))
    with pytest.raises(CompiletuiError, match="live:Net stands for objects in a Python process"):
        compiletui.run("live:Net")


def test_a_batch_is_sent_without_the_data_set_that_it_is_a_view_of(cell):
    with sending.sent([(torch.sin, torch.zeros(2**13, 2**10)[:2])]) as sent:
        assert ObjectsFolder(cache_folder(), sent.copy).pickle("live:sin").stat().st_size < 2**15


def test_a_plan_cannot_name_a_pickle_outside_the_cache(tmp_path):
    for name in (str(tmp_path), "../objects"):
        with pytest.raises(CompiletuiError, match="names no copy"):
            require_objects(tmp_path, name)


def test_a_copy_whose_machine_went_down_is_removed_but_not_one_in_use(cell):
    in_use, abandoned = copies.Copy(), cache_folder() / "objects" / ("0" * 32)
    abandoned.mkdir()
    for path in (abandoned, in_use.folder.path):
        os.utime(path, (0, 0))
    with sending.sent([(torch.sin, torch.ones(1))]):
        assert (abandoned.exists(), in_use.folder.path.exists()) == (False, True)
    in_use.remove()


def test_a_caller_shares_no_gpu_only_while_it_waits(tmp_path, monkeypatch):
    caller = os.getpid()
    with callers.waiting(tmp_path):
        monkeypatch.setattr(os, "getpid", lambda: caller + 1)
        assert caller in nvml.fellow_workers(str(tmp_path))
    assert caller not in nvml.fellow_workers(str(tmp_path))
