"""The raw facts that a real job leaves when it is in trouble, and its profiles."""

import json
from pathlib import Path

import pytest

import compiletui
from compiletui.profiling.records.watch.events import HeldKind, MemoryPlace
from tests.support import line_of, write_file


def holder(found, memory):
    """The first growing container in a trace of that memory."""
    traces = [each for each in found.ranks[0].events.growth if each.memory is memory]
    return next((each.containers[0] for each in traces if each.containers), None)


def test_leaks_are_traced_to_their_lines_and_two_profiles_can_be_compared(watched, python, command):
    job = watched(python, "job.py", "--trouble", "leaks", "--workers", "1")
    for memory, name, words in (
        (MemoryPlace.HOST, "kept", "kept.append"),
        (MemoryPlace.WORKERS, "cache", "self.cache[index]"),
    ):
        container = job.until(lambda found, memory=memory: holder(found, memory))
        assert (container.name, container.place.line) == (name, line_of("job.py", words))

    def sampled_lines(found, of_workers):
        history = found.ranks[0].history
        sites = history.sampled_us(history.stretches, of_workers)
        return {site.own.text for site in sites if site.own}

    job.until(lambda found: "time.sleep(0.002)" in sampled_lines(found, of_workers=True))
    job.until(lambda found: "time.sleep(0.003)" in sampled_lines(found, of_workers=False))

    code, output, _ = command("watch", "--profile", job.path, "--format", "json")
    parts = {row["part"]: row for row in json.loads(output)["rows"]}
    assert (code, parts["data"]["line"]) == (0, line_of("job.py", "enumerate(itertools"))
    second = compiletui.watch(profile=job.path)
    assert "matmul" in set(second.view()["part"])
    Path("stop").touch()
    assert job.finish()[0] == 0

    found = job.read()
    delta = compiletui.diff(found.profiles[0].path, second).view("delta")
    assert (delta["before_kernels"] == delta["after_kernels"]).all()
    assert "aten::addmm" in set(delta["label"])
    assert command("export", second.path, "-o", "trace.json")[0] == 0
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    profiled = found.profiles[1].answer.first_step
    (stretch,) = (
        s for s in found.ranks[0].history.stretches if s.first_step <= profiled <= s.last_step
    )
    assert (stretch.disturbed, stretch.steps, found.ranks[0].events.warnings) == (True, 6, ())


def test_a_stall_leaves_each_ranks_stack_and_collectives_and_both_are_profiled(watched, python):
    launcher = (Path(python).with_name("torchrun"), "--nproc-per-node=2", "--local-addr=127.0.0.1")
    rendezvous = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    job = watched(*launcher, *rendezvous, "job.py", "--trouble", "stall")

    def standstills(found):
        last = [found.ranks[rank].events.standstills[-1] for rank in (0, 1)]
        has_stalled = all(each.step == 30 and each.ended is None for each in last)
        has_parted = has_stalled and last[0].collectives != last[1].collectives
        return has_parted and last[1].main.own_frame.function == "wait_for" and last

    waiting, stuck = job.until(standstills)
    assert waiting.main.own_frame.line == line_of("job.py", "loss.backward()")
    assert waiting.collectives["gloo 0"] == stuck.collectives["gloo 0"] + 1
    assert (stuck.saving, stuck.compiling, stuck.in_loader) == (False, False, False)

    Path("go-on").touch()
    job.until(lambda found: all(rank.events.standstills[-1].ended for rank in found.ranks))
    assert list(compiletui.watch(profile=job.path).view("ranks")["rank"]) == [0, 1]
    Path("stop").touch()
    assert job.finish()[0] == 0


def test_an_out_of_memory_error_leaves_what_was_alive(watched, python):
    job = watched(python, "job.py", "--trouble", "memory")
    assert job.finish()[0] == 1
    (rank,) = job.read().ranks
    (failure,) = rank.events.memory_failures
    assert (failure.step, failure.requested, failure.phase) == (25, 2**60, "forward")
    assert (failure.shapes, failure.training, failure.grad_enabled) == ("[4, 16]", True, True)
    assert failure.where.own_frame.line == line_of("job.py", "2**60")
    held = {(each.kind, each.module): each.size for each in failure.held}
    weights = (16 + 1) * 64 * 4
    assert held[HeldKind.WEIGHT, "first"] == weights
    assert held[HeldKind.OPTIMIZER_STATE, "first"] == 2 * (weights + 4)
    # The batch, then the results of the ReLU and the dropout, and its mask.
    assert held[HeldKind.ACTIVATION, "first"] == 4 * (16 + 3 * 64) * 4
    assert rank.status.error.startswith("RuntimeError")


def test_an_out_of_memory_error_compares_the_shapes_of_one_model(watched, python):
    source = """
        class Loss(nn.Module):
            def forward(self, output, target):
                return (output - target).sum()
        model, loss = nn.Linear(2, 3), Loss()
        optimizer = torch.optim.SGD(model.parameters())
        for rows in (4, 4, 4, 4, 2**58):
            loss(model(torch.ones(1, 2).expand(rows, 2)), torch.ones(3)).backward()
            optimizer.step()
    """
    job = watched(python, write_file(Path("large.py"), source))
    assert job.finish()[0] == 1
    (failure,) = job.read().ranks[0].events.memory_failures
    assert (failure.shapes, failure.usual_shapes) == (f"[{2**58}, 2]", "[4, 2]")
    assert failure.has_larger_inputs


def test_steps_are_counted_while_the_loop_changes(watched, python):
    source = """
        model, other = nn.Linear(2, 2), nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)
        for step in range(40):
            for _ in range(1 + step % 3):
                loss = model(torch.ones(2)).sum()
                if step % 10 == 7:
                    torch.autograd.grad(loss, model.weight)
                else:
                    loss.backward()
            if step == 12:
                model.compile(backend="eager")
            optimizer.step()
            schedule.step()
            if step % 10 == 5:
                with torch.no_grad():
                    other(model(torch.ones(2)))
        second = torch.optim.Adam(other.parameters())
        for step in range(20):
            other(model(torch.ones(2))).sum().backward()
            optimizer.step()
            second.step()
    """
    job = watched(python, write_file(Path("loop.py"), source))
    assert job.finish()[0] == 0
    (rank,) = job.read().ranks
    assert {each.series: each.last_step for each in rank.history.all_stretches} == {0: 40, 1: 19}
    assert "2 optimizers" in rank.status.description


def test_a_new_optimizer_begins_a_new_series_and_our_failure_only_warns(watched, python):
    source = """
        import gc, job, weakref
        from compiletui.profiling.capture.tasks.watch import readings
        readings.resident_bytes = lambda: 1 / 0
        gc.disable()
        for trial, steps in enumerate((10, 20, 30)):
            net = nn.Linear(2, 2)
            model = torch.compile(net, backend="eager") if trial else net
            optimizer = torch.optim.SGD(model.parameters())
            for _ in range(steps):
                model(torch.ones(2)).sum().backward()
                optimizer.step()
            gc.collect()
            references = weakref.ref(net), weakref.ref(optimizer)
            del net, model, optimizer
            print(*map(job.is_freed, references))
    """
    job = watched(python, write_file(Path("sweep.py"), source))
    assert job.finish()[:2] == (0, "True True\n" * 3)
    (rank,) = job.read().ranks
    assert {each.series: each.last_step for each in rank.history.all_stretches} == {
        0: 9,
        1: 19,
        2: 29,
    }
    assert [each.code for each in rank.events.warnings] == ["no-memory"]


def test_steps_are_found_without_an_optimizer_and_by_name(watched, python):
    source = """
        model = nn.Linear(2, 2)
        def serve():
            return model(model(torch.ones(2)))
        for _ in range(20):
            serve()
    """
    write_file(Path("serve.py"), source)
    for out, options, calls in (("found", (), 1), ("named", ("--step-at", "serve.py:serve"), 2)):
        job = watched(python, "serve.py", out=out, options=options)
        assert job.finish()[0] == 0
        stretches = job.read().ranks[0].history.stretches
        assert sum(s.calls for s in stretches) == calls * sum(s.steps for s in stretches) > 30


@pytest.mark.parametrize("compiling", ["model.compile(", "model = torch.compile(model, "])
def test_steps_are_still_counted_once_a_warmed_up_model_is_compiled(watched, python, compiling):
    source = f"""
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x).tanh()
        model = Net(2, 3)
        with torch.no_grad():
            for step in range(3000):
                if step == 2000:
                    {compiling}backend="eager", fullgraph=True)
                model(torch.ones(4, 2))
    """
    job = watched(python, write_file(Path("serve.py"), source))
    code, _, errors = job.finish()
    assert code == 0, errors
    assert job.read().ranks[0].history.stretches[-1].last_step == pytest.approx(3000, abs=5)
