"""The check of a live script's calls leaves its training alone. These run in this process."""

import copy
import itertools
import logging
import queue
import threading

import pytest
import torch
import torch._inductor.config
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.nn.utils import prune

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.backends import dynamo
from compiletui.profiling.capture.backends.compiled import Compiled
from compiletui.profiling.capture.engine import checking
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.scopes.variant import EAGER, Variant, assigned
from compiletui.profiling.capture.targets.script.frozen import FrozenWeights
from compiletui.profiling.capture.targets.script.kept_calls import CallKeeper
from compiletui.profiling.capture.targets.script.replay import ScriptCall
from compiletui.profiling.capture.targets.script.steps.finder import StepFinder
from compiletui.profiling.capture.targets.script.steps.watcher import Watcher
from compiletui.profiling.records.measurements import Outcome

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def no_compiled_code():
    yield
    EAGER.activate()
    torch.compiler.reset()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))


def checked(model, backend=None, trains=True, device=CPU):
    """The check of one call, as a recording makes it between two steps."""
    keeper = CallKeeper(device, list)
    keeper.keeps_each_kind = True
    with torch.set_grad_enabled(trains):
        keeper.call_begins(model, (torch.linspace(-1, 1, 12, device=device).view(3, 4),), {})
    watcher = Watcher(StepFinder(None), None)
    watcher.backward_passes = int(trains)
    call = ScriptCall(keeper.take()[0], device, watcher, lambda *_: None)
    side = Side(
        Candidate(BackendSpec("aot_eager")), compiled=Compiled(variant=backend or Variant())
    )
    return checking.compare(side, [call])[0]


class Caching(nn.Linear):
    """Writes its result into a cache. `error` stands for other rounding, and None for no write."""

    error = 0.0

    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("cache", torch.zeros(3, 4))

    def forward(self, x):
        if Caching.error is not None:
            self.cache.copy_(super().forward(x) * (1 + Caching.error))
        if Caching.error and not torch._inductor.config.fallback_random:
            torch.rand(1)  # As with Inductor, the sampled token is another one.
        return x + 1, torch.randint(10**6, (1,))


@pytest.mark.parametrize(("error", "outcome"), [(2e-7, Outcome.PASSED), (None, Outcome.FAILED)])
def test_a_cache_that_the_backend_has_already_written_is_compared_by_value(error, outcome):
    model, backend = Caching(), Variant(changes=[lambda: assigned(Caching, "error", error)])
    backend.activate()
    with torch.no_grad():
        model(torch.linspace(-1, 1, 12).view(3, 4))
    EAGER.activate()
    assert checked(model, backend, trains=False).outcome is outcome


def trained(add_hooks, with_check):
    """What four steps leave: the weights, the gradients and whatever the hooks keep."""
    model, check = network(), None
    read_state = add_hooks(model)
    for step in range(4):
        if with_check and step == 2:
            check = checked(model)
        model(torch.randn(3, 4)).square().mean().backward()
    gradients = [weight.grad for weight in model.parameters()]
    return check, repr([model.state_dict(), gradients, read_state()])


def optimizers_of(model):
    """For each weight, a function that steps its own optimizer, and a reader of their states."""
    optimizers = {weight: torch.optim.AdamW([weight], lr=0.1) for weight in model.parameters()}

    def step(weight):
        optimizers[weight].step()
        optimizers[weight].zero_grad()

    return step, lambda: [each.state_dict()["state"] for each in optimizers.values()]


def step_after_accumulating(model):
    step, states = optimizers_of(model)
    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(step)
    return states


def step_on_the_accumulator(model):
    step, states = optimizers_of(model)
    nodes = [torch.autograd.graph.get_gradient_edge(weight).node for weight in model.parameters()]
    calls = itertools.count()
    for weight, node in zip(model.parameters(), nodes, strict=True):
        node.register_hook(lambda *_, weight=weight: step(weight))
        node.register_prehook(lambda _: (next(calls), None)[1])
    return lambda: (len(nodes), calls, states())


def torchs_optimizer_in_backward(model):
    _apply_optimizer_in_backward(torch.optim.Adam, model.parameters(), {"lr": 0.1})
    return lambda: model[0].bias._in_backward_optimizers[0].state_dict()["state"]


def queue_each_gradient(model):
    norms = queue.Queue()
    model[0].weight.register_hook(lambda gradient: norms.put(gradient.norm()))
    return lambda: list(norms.queue)


def keep_statistics(model):
    calls, total = [], torch.zeros(())

    def before(module, args):
        calls.append(len(calls))
        return args[0] * len(calls)

    def after_backward(module, _, gradients):
        total.add_(gradients[0].sum())

    model[0].register_forward_pre_hook(before)
    model[2].register_full_backward_hook(after_backward)
    return lambda: (calls, total)


def count_in_a_class(model):
    class Counter:
        calls = 0
        seen = []  # noqa: RUF012

        def __call__(self, *_):
            type(self).calls += 1
            self.seen.append(1)

    model[0].register_forward_hook(Counter())
    return lambda: (Counter.calls, Counter.seen)


def adapt_in_a_hook(model):
    adapter = nn.Linear(8, 8)
    step, states = optimizers_of(adapter)
    adapter.bias.register_post_accumulate_grad_hook(step)
    model[0].register_forward_hook(lambda _, __, output: adapter(output))
    return lambda: (adapter.state_dict(), adapter.weight.grad, states())


def fire_once(model):
    seen = []

    def count(*_):
        seen.append(1)
        if len(seen) == 3:
            handle.remove()

    handle = model[0].register_forward_hook(count)
    return lambda: seen


def prune_a_layer(model):
    prune.l1_unstructured(model[0], "weight", 0.5)
    return lambda: None


@pytest.mark.parametrize(
    "add_hooks",
    [
        step_after_accumulating,
        step_on_the_accumulator,
        torchs_optimizer_in_backward,
        queue_each_gradient,
        keep_statistics,
        count_in_a_class,
        adapt_in_a_hook,
        fire_once,
        prune_a_layer,
    ],
)
def test_hooks_end_as_in_a_plain_run_and_the_gradients_are_compared(add_hooks):
    check, state = trained(add_hooks, with_check=True)
    assert state == trained(add_hooks, with_check=False)[1]
    assert (check.outcome, check.reason) == (Outcome.PASSED, None)
    assert "gradient of 2.weight" in [row.name for row in check.rows]


def step_in_a_modules_hook(model):
    step, states = optimizers_of(model)
    model[1].register_full_backward_hook(lambda *_: step(model[2].bias))
    return states


def queue_each_output(model):
    outputs = queue.Queue()

    def put(_, __, output):
        try:
            outputs.put(output.sum().item())
        except Exception:
            return

    model[0].register_forward_hook(put)
    return lambda: list(outputs.queue)


def queue_an_activations_gradient(model):
    norms = queue.SimpleQueue()

    def watch(_, __, output):
        output.register_hook(lambda gradient: norms.put(gradient.norm()))

    model[0].register_forward_hook(watch)
    return norms.qsize


def advance_an_iterator(model):
    scales = itertools.count(1)
    model[0].register_forward_hook(lambda _, __, output: output * next(scales))
    return lambda: scales


def count_under_a_lock(model):
    class Tracker:
        def __init__(self):
            self.lock, self.calls = threading.Lock(), 0

        def count(self, *_):
            with self.lock:
                self.calls += 1

    tracker = Tracker()
    model[0].register_forward_hook(tracker.count)
    return lambda: tracker.calls


@pytest.mark.parametrize(
    ("add_hooks", "reason"),
    [
        (step_in_a_modules_hook, "steps an optimizer"),
        (queue_each_output, "put calls lock.__enter__"),
        (queue_an_activations_gradient, "calls SimpleQueue.put"),
        (advance_an_iterator, "uses a count"),
        (count_under_a_lock, "Tracker.count uses a Tracker"),
    ],
)
def test_a_hook_that_cannot_be_undone_is_stopped_and_named(add_hooks, reason):
    check, state = trained(add_hooks, with_check=True)
    assert state == trained(add_hooks, with_check=False)[1]
    assert check.outcome is Outcome.SKIPPED
    assert "its hook" in check.reason
    assert reason in check.reason


def test_a_hook_neither_writes_nor_logs_in_a_replay(tmp_path, capsys, caplog):
    path = tmp_path / "log"
    with path.open("w") as file:
        for write in (
            lambda: file.write("x"),
            lambda: path.write_text("x"),
            lambda: torch.save(1, path),
            lambda: print("x"),
            lambda: logging.getLogger("hook").warning("x"),
        ):
            model = network()
            model[0].register_forward_hook(lambda *_, write=write: (write(), None)[1])
            assert checked(model).outcome is Outcome.SKIPPED
    assert (path.read_text(), capsys.readouterr().out, caplog.text) == ("", "", "")


def test_a_global_hook_is_undone_too():
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)):
        assert (checked(network()).outcome, calls) == (Outcome.PASSED, [])


@pytest.mark.gpu
def test_hooks_on_autograds_own_threads_are_muted_or_stopped():
    device, model = torch.device("cuda:0"), network().cuda()
    states = step_after_accumulating(model)
    assert checked(model, device=device).outcome is Outcome.PASSED
    assert not any(states())
    queued = queue_an_activations_gradient(model)
    assert (checked(model, device=device).outcome, queued()) == (Outcome.SKIPPED, 0)


def test_a_call_that_raises_half_way_leaves_the_model_as_it_was():
    model = network()
    weight, status = model[0].weight, {"gathering": False}
    weight.status, before = "ready", copy.deepcopy(model.state_dict())
    weight.grad = gradient = torch.ones_like(weight)

    def gather(module, _):
        weight.status, status["gathering"] = "in flight", True
        weight.untyped_storage().resize_(0)
        model[0].bias.requires_grad_(False)
        model[0].register_forward_hook(print)
        model.eval()
        raise RuntimeError("no memory to gather")

    model[2].register_forward_pre_hook(gather)
    check = checked(model)
    assert (check.outcome, "no memory to gather" in check.reason) == (Outcome.SKIPPED, True)
    assert (weight.status, status, model.training) == ("ready", {"gathering": False}, True)
    assert weight.grad is gradient
    assert model[0].bias.requires_grad
    assert not model[0]._forward_hooks
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("in_backward", [False, True])
def test_fsdp2_trains_on_after_a_replay_that_raised(in_backward, one_rank):
    from torch.distributed.fsdp import fully_shard

    class Fragile(nn.Tanh):
        fails = False

        def forward(self, x):
            if self.fails and not in_backward:
                raise RuntimeError("half-way")
            if self.fails:
                x.register_hook(lambda _: 1 / 0)
            return super().forward(x)

    def losses(with_check):
        model = network()
        model[1] = Fragile()
        for module in (model[2], model):
            fully_shard(module, mesh=one_rank)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for step in range(4):
            if with_check and step == 1:
                model[1].fails = True
                assert checked(model).outcome is Outcome.SKIPPED
                model[1].fails = False
            loss = model(torch.ones(3, 4)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    assert list(losses(with_check=True)) == list(losses(with_check=False))


def test_weights_that_others_manage_are_not_touched():
    assert "in shared memory" in checked(network().share_memory()).reason
    model = network()
    model[0].weight.ds_status = "NOT_AVAILABLE"
    assert "ZeRO-3" in checked(model).reason


def copying_backend(graph, example_inputs):
    """Keeps the weights of its first call, as freezing does."""
    kept = [x.clone() if isinstance(x, nn.Parameter) else None for x in example_inputs]
    return lambda *args: graph(*(x if k is None else k for x, k in zip(args, kept, strict=True)))


@pytest.mark.parametrize("needs_gradients", [True, False])
@pytest.mark.parametrize(
    ("backend", "outcome"),
    [("dynamo-eager", Outcome.PASSED), (f"{__file__}:copying_backend", Outcome.SKIPPED)],
    ids=["following", "copying"],
)
def test_a_backend_that_keeps_its_weights_never_passes(backend, outcome, needs_gradients):
    model = network().eval().requires_grad_(needs_gradients)
    variant = dynamo.variant(BackendSpec.parse(backend), Program.of([model]), CPU)
    check = checked(model, variant, trains=False)
    assert (check.outcome, check.frozen) == (outcome, outcome is Outcome.SKIPPED)


@pytest.mark.parametrize("assign", [False, True])
def test_loading_frozen_weights_is_noticed(assign):
    model = network()
    weights = FrozenWeights([model])
    checked(model, trains=False)
    assert weights.changed() is None
    model[2].load_state_dict(nn.Linear(8, 4).state_dict(), assign=assign)
    assert weights.changed() == "2.weight"


def test_an_argument_has_one_row_however_many_calls_each_check_replays():
    class Doubling(nn.Module):
        def forward(self, x):
            return x.mul_(2) + 1

    model, keeper, watcher = Doubling(), CallKeeper(CPU, list), Watcher(StepFinder(None), None)
    keeper.keeps_each_kind = True
    side = Side(Candidate(BackendSpec("aot_eager")), compiled=Compiled(variant=Variant()))
    for steps in (1, 3):
        for _ in range(steps):
            keeper.call_begins(model, (torch.ones(2),), {})
            keeper.step_ended(was_compiled=True)
        call = ScriptCall(keeper.take()[0], CPU, watcher, lambda *_: None)
        check, _ = checking.compare(side, [call])
    assert [row.name for row in check.rows] == ["output", "argument x after the step"]
