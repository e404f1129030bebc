"""One compile lists every graph break and recompile, with its cause and the advice that fits."""

import copy
import linecache
import logging
import random

import pytest
import torch
from torch import nn

from compiletui.profiling.analysis.findings.wording import breaks, recompiles
from compiletui.profiling.capture.hooks.breaks import look_ahead
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import Compilation, EventKind

logger = logging.getLogger(__name__)
pytestmark = pytest.mark.usefixtures("log")


@pytest.fixture
def found(recorder):
    def events(kind):
        saved = recorder.with_compile_events(Compilation(0.0))
        return [event for event in saved.events if event.kind is kind]

    return events


def compiled(function):
    return torch.compile(function, backend="eager")


def source(place):
    return linecache.getline(place.file, place.line).strip()


class Block(nn.Module):
    def forward(self, x):
        if x.abs().max() > 50:
            x = x.clamp(-50, 50)
        return x + 1


class Net(nn.Module):
    def __init__(self, depth=3):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.register_buffer("total", torch.zeros(()))
        self.calls, self.width, self.stats = 0, 4, {}

    def forward(self, x):
        self.calls += 1
        x = x * min(1.0, self.calls / 1000 + 0.5) / self.width
        for block in self.blocks:
            x = block(x)
        self.stats["norm"] = x.norm().item()
        logger.debug("norm %s", self.stats["norm"])
        self.total += torch.rand(())
        return x[x > 0].sum()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_breaks_and_the_counter_behind_a_break_in_a_loop_are_listed(found, device):
    compiled(Net().to(device))(torch.ones(4, device=device))
    first, *others = found(EventKind.BREAK)
    assert (first.cause, source(first)) == (CompileCause.BRANCH, "if x.abs().max() > 50:")
    assert [frame.function for frame in first.stack[-2:]] == ["Net.forward", "Block.forward"]
    assert "torch.cond" in first.hint
    assert breaks.message(first).endswith("Because of this line, Net.forward runs uncompiled.")
    assert [(event.cause, event.hidden, source(event)[:12]) for event in others] == [
        (CompileCause.SCALAR_READ, True, 'self.stats["'),
        (CompileCause.LOGGING, True, "logger.debug"),
        (CompileCause.OUTPUT_SHAPE, True, "return x[x >"),
    ]
    (counter,) = found(EventKind.RECOMPILE)
    assert (counter.hidden, source(counter)) == (True, "self.calls += 1")
    assert recompiles.cause(counter).startswith("the attribute `self.calls` changed")


def test_a_break_behind_a_recurrent_layer_is_listed(found):
    layer = nn.GRU(4, 4)

    def forward(x):
        for _ in range(2):
            x, _ = layer(x)
        return torch.unique(x.argmax(1))

    compiled(forward)(torch.ones(3, 4))
    causes = [event.cause for event in found(EventKind.BREAK)]
    assert causes == [CompileCause.RECURRENT, CompileCause.OUTPUT_SHAPE]


def test_what_cond_compiles_when_it_runs_in_eager_is_not_the_jobs(found):
    x = torch.ones(2)
    for side in (lambda: x + 1, lambda: x * 2):
        torch.cond(x.sum() > 0, side, lambda: x.clone())
    assert not found(EventKind.GRAPH) + found(EventKind.RECOMPILE)


class RandomNet(Net):
    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return super().forward(x) * random.random()


def test_looking_ahead_changes_neither_the_job_nor_what_dynamo_counts(log, monkeypatch):
    def run():
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        torch.manual_seed(0)
        random.seed(0)
        net, before = RandomNet(), log.compiles()
        outputs = [compiled(net)(torch.ones(size)).item() for size in (4, 5)]
        counters = {name: dict(each) for name, each in torch._dynamo.utils.counters.items() if each}
        return outputs, net.calls, net.total.item(), log.compiles() - before, counters

    looked = run()
    monkeypatch.setattr(look_ahead, "_trace", lambda _: None)
    assert run() == looked


def test_a_loop_too_long_to_trace_does_not_hide_what_follows(found, monkeypatch):
    monkeypatch.setattr(look_ahead, "_MOST_IN_A_LOOP", 100)
    monkeypatch.setattr(look_ahead, "_MOST_INSTRUCTIONS", 3000)
    compiled(Net(depth=500))(torch.ones(4))
    assert len(found(EventKind.BREAK)) == 4


@torch.compiler.disable
def left_out(x):
    return x + 1


def every_kind(x):
    for _ in range(2):
        print(end="")
    y = copy.deepcopy(x)
    if y.max().item() > 3:
        y = y[y > 0]
    if not x.isfinite().all():
        raise ValueError("not finite")
    while x.sum() < 100:
        x = x * 2
    unknown = left_out(x)
    first, second = unknown.view(-1).chunk(2)
    if first.shape[0] > 1:
        print(f"{second}"[:0], end="")
    return x.max().item()


def test_each_kind_of_break_gets_the_advice_that_fits_its_line(found):
    compiled(every_kind)(torch.ones(4))
    events = sorted(found(EventKind.BREAK), key=lambda event: event.line)
    expected = [
        ('print(end="")', "Move the printing"),
        ("y = copy.deepcopy(x)", ".clone()"),
        ("if y.max().item() > 3:", "torch.where"),
        ("y = y[y > 0]", "mask of fixed shape"),
        ("if not x.isfinite().all():", "torch._assert_async"),
        ("while x.sum() < 100:", "fixed number of times"),
        ("unknown = left_out(x)", "left uncompiled"),
        ('print(f"{second}"[:0], end="")', "Move the printing"),
        ("return x.max().item()", "read it after"),
    ]
    assert [source(event) for event in events] == [line for line, _ in expected]
    for event, (_, words) in zip(events, expected, strict=True):
        assert words in breaks.advice(event)


def with_cleanup(x):
    x = x.sin().cos()
    try:
        print(end="")
    finally:
        x = x + 1
    return x.nonzero()


def test_after_a_break_in_a_try_block_the_rest_runs_uncompiled(found):
    compiled(with_cleanup)(torch.ones(4))
    first, second = found(EventKind.BREAK)
    (rest,) = first.uncompiled
    assert (rest.function, rest.is_whole) == ("with_cleanup", False)
    assert rest.first_line > with_cleanup.__code__.co_firstlineno + 1
    assert rest.holds(second.location)
    assert second.hidden


def test_a_break_inside_torch_gets_the_argument_that_avoids_it(found, recorder):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
    x, mask = torch.ones(1, 4, 8), nn.Transformer.generate_square_subsequent_mask(4)
    compiled(lambda: encoder(x, mask=mask, is_causal=True))()
    assert found(EventKind.BREAK) == []
    compiled(lambda: encoder(x, mask=mask))()
    (event,) = found(EventKind.BREAK)
    assert "encoder(x, mask=mask)" in source(event)
    assert "It is in torch's _detect_is_causal_mask" in breaks.message(event)
    assert "is_causal=True" in breaks.advice(event)


class Counters(nn.Module):
    def __init__(self):
        super().__init__()
        self.filled, self.steps = 0, 0

    def scaled(self, x):
        return x * self.filled * self.steps

    def forward(self, x):
        self.filled += 1
        self.steps += 2
        return self.scaled(x)


def test_the_limit_names_what_runs_in_eager_and_each_number_that_changes(found):
    model = compiled(Counters())
    with torch._dynamo.config.patch(recompile_limit=2):
        for _ in range(4):
            model(torch.ones(2))
    again, limit, behind = found(EventKind.RECOMPILE)
    assert {again.changed, behind.changed} == {"self.filled", "self.steps"}
    assert (again.hidden, behind.hidden) == (False, True)
    assert recompiles.limit(limit) == (
        "Dynamo hit the recompile limit of 2, and for each new case Counters.forward and "
        "Counters.scaled have run in eager since"
    )


def test_a_recompile_is_explained_by_the_version_that_came_nearest(found):
    function = compiled(lambda x: x.sin())
    for x in (torch.ones(4), torch.ones(4).double(), torch.ones(5)):
        function(x)
    causes = [recompiles.cause(event).partition(":")[0] for event in found(EventKind.RECOMPILE)]
    assert causes == ["the dtype of `x` changed", "the size of `x` changed"]


def test_a_parameter_of_another_shape_is_not_told_to_be_dynamic(found):
    function = compiled(lambda p: p.sin())
    for size in (2, 3):
        function(nn.Parameter(torch.ones(size)))
    (event,) = found(EventKind.RECOMPILE)
    assert recompiles.cause(event).startswith("the shape of the parameter `p` changed")
    assert "force_parameter_static_shapes" in recompiles.advice(event)


def test_a_scheduled_hyperparameter_is_named(found):
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = torch.optim.AdamW([weight], lr=torch.tensor(1e-3))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=10)
    update = compiled(optimizer.step)
    for _ in range(4):
        update()
        schedule.step()
    events = found(EventKind.RECOMPILE)
    assert {each.changed for each in events} == {"self.param_groups[0]['betas'][0]"}
    event = events[-1]
    assert recompiles.cause(event).startswith("the optimizer's `betas` changed")
    assert "cycle_momentum=False" in recompiles.advice(event)
    assert {each.cause for each in found(EventKind.BREAK)} == {CompileCause.EXPLICIT}


def test_the_limit_is_reported_even_if_the_check_is_what_reaches_it(found, log):
    model = compiled(Counters())
    with torch._dynamo.config.patch(recompile_limit=2):
        for _ in range(2):
            model(torch.ones(2))
        with log.ignoring():
            model(torch.ones(2))
    assert any(event.hit_limit for event in found(EventKind.RECOMPILE))
