"""Edits to a script's loader and to its copies to the GPU."""

from dataclasses import replace

import pytest
import torch

from compiletui.profiling.patching.offers import offers_for
from compiletui.profiling.records.patches.code import HostRoom
from tests.patching import scripts

ROOM = HostRoom(16, 2**36, 2**33, 2**30)
SCRIPT = """
    import argparse, dataclasses, random, torch
    from torch.utils.data import DataLoader

    class Numbers(torch.utils.data.Dataset):
        def __init__(self):
            self.values, self.scale = torch.arange(24.0).view(12, 2), 1
            {holds}
        def __len__(self):
            return 12
        def __getitem__(self, index):
            {reads}
            return self.values[index] * self.scale

    {setting}
    data, device, seen = Numbers(), torch.device("cpu"), []
    loader = {loader}
    for epoch in range(2):
        {between}
        for batch in loader:
            x = {copy}
            seen.append(x.sum().item())
            {during}
            step_ended()
"""
PLAIN = {
    **dict.fromkeys(("holds", "reads", "setting", "between", "during"), "pass"),
    "loader": "DataLoader(data, 2)",
    "copy": "batch.to(device)",
}
FLAG = (
    "parser = argparse.ArgumentParser()\n    "
    "parser.add_argument('-j', '--workers', default=0, type=int, help='loaders (default: 0)')\n    "
    "args = parser.parse_args()"
)
WITH_FLAG = {"setting": FLAG, "loader": "DataLoader(data, 2, num_workers=args.workers)"}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def job_of(folder, style="plain", arguments=(), room=ROOM, wanted=2, gpu=None, **parts):
    path = scripts.write(folder, SCRIPT.format(**PLAIN | parts), style)
    job = scripts.job_of(path, arguments=arguments, wanted_workers=wanted, gpu=gpu)
    return replace(job, facts=replace(job.facts, room=room))


def with_batches_on_the_host(job):
    calls = [
        replace(call, receiver=replace(call.receiver, device="cpu"))
        if call.callee in ("Tensor.to", "Tensor.cuda")
        else call
        for call in job.facts.calls
    ]
    return replace(job, facts=replace(job.facts, calls=tuple(calls)))


@pytest.mark.parametrize("style", scripts.STYLES)
def test_a_flags_default_is_changed_and_the_script_still_runs_with_no_workers(tmp_path, style):
    job = job_of(tmp_path, style, **WITH_FLAG)
    before = scripts.run(tmp_path / "train.py")["seen"]
    diff = scripts.apply(job, "persistent-workers", "prefetch")
    assert "default=2, type=int, help='loaders (default: 2)'" in diff
    after = scripts.run(tmp_path / "train.py")
    loader = after["loader"]
    assert (loader.num_workers, loader.persistent_workers, loader.prefetch_factor) == (2, True, 4)
    # Left to the garbage collector, each worker would hold up some later test for five seconds.
    loader._iterator = None
    assert after["seen"] == before
    assert scripts.run(tmp_path / "train.py", arguments=["-j0"])["seen"] == before


@pytest.mark.parametrize(
    ("setting", "loader", "new"),
    [
        ("pass", "DataLoader(data, 2)", "DataLoader(data, 2, num_workers=2)"),
        ("pass", "DataLoader(data, 2, False, None, None, 0)", "None, None, 2)"),
        ("WORKERS = 0", "DataLoader(data, 2, num_workers=WORKERS)", "+WORKERS = 2"),
        ("WORKERS = 0", "DataLoader(data, 2, num_workers=int(WORKERS))", "+WORKERS = 2"),
        ("ZERO = 0", "DataLoader(data, 2, num_workers=ZERO)", "num_workers=2)"),
        ("more = {'num_workers': 0}", "DataLoader(data, 2, **more)", "{'num_workers': 2}"),
        ("more = {'batch_size': 2}", "DataLoader(data, **more)", '**{**more, "num_workers": 2}'),
        (
            "@dataclasses.dataclass\n    class Config:\n        n_workers: int = 0",
            "DataLoader(data, 2, num_workers=Config().n_workers)",
            "n_workers: int = 2",
        ),
        (
            "def load(data, workers=5):\n        return DataLoader(data, 2, num_workers=workers)",
            "load(data, workers=0)",
            "load(data, workers=2)",
        ),
    ],
)
def test_the_number_of_workers_is_changed_where_the_script_keeps_it(tmp_path, setting, loader, new):
    diff = scripts.apply(job_of(tmp_path, setting=setting, loader=loader), "workers")
    assert new in diff
    assert diff.count("\n+") == 2  # The header and one line.
    assert scripts.run(tmp_path / "train.py")["loader"].num_workers == 2


@pytest.mark.parametrize("arguments", [["-j", "0"], ["--workers=0"], ["--work", "0"], ["-j0"]])
def test_a_flag_that_the_command_sets_is_advice_that_can_still_be_measured(tmp_path, arguments):
    job = job_of(tmp_path, arguments=arguments, **WITH_FLAG)
    assert "the value 2" in offers_for(job).edits["workers"].in_words
    scripts.apply(job, "workers")
    assert scripts.run(tmp_path / "train.py", arguments=arguments)["loader"].num_workers == 2


def test_workers_stay_within_the_cores_the_memory_and_the_shared_memory(tmp_path):
    job = job_of(tmp_path, wanted=14)

    def within(ranks=1, **room):
        return replace(job, ranks=ranks, facts=replace(job.facts, room=replace(ROOM, **room)))

    def title(job):
        return offers_for(job).edits["workers"].title

    assert title(job) == "14 workers"
    assert title(within(ranks=4)) == "4 workers"
    assert title(within(free_bytes=7 * 2**30)) == "3 workers"
    # A batch has 16 bytes, and each worker keeps two ready.
    assert title(within(free_shared_bytes=2 * 5 * 32)) == "5 workers"
    assert "shared memory" in scripts.refusal(within(free_shared_bytes=2 * 5 * 32), "prefetch")
    assert "/dev/shm" in scripts.refusal(within(free_shared_bytes=10), "workers")


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        (
            {
                "setting": "class Stream(torch.utils.data.IterableDataset):\n"
                "        def __iter__(self): return iter(torch.ones(12, 2))",
                "loader": "DataLoader(Stream(), 2)",
            },
            "IterableDataset",
        ),
        ({"holds": "self.more = [torch.ones(1, device='meta')]"}, "on the GPU"),
        ({"holds": "self.file = open(__file__); self.file.close()"}, "open file"),
        ({"holds": "self.random = random.Random(0)"}, "same numbers"),
        ({"reads": "self.scale += 1"}, "changes itself at train.py:11"),
        ({"during": "data.values[0] = x[0]"}, "train.py:22 may change the data set during"),
        (
            {
                "setting": "order = list(range(12))",
                "loader": "DataLoader(data, 2, sampler=order)",
                "during": "order.reverse()",
            },
            "train.py:22 may change the data set during",
        ),
    ],
)
def test_workers_are_refused_where_they_would_change_the_samples(tmp_path, parts, reason):
    job = job_of(tmp_path, **parts)
    assert reason in scripts.refusal(job, "workers")
    assert not {"persistent-workers", "prefetch"} & set(offers_for(job).edits)


def test_a_model_that_shares_its_name_with_a_part_of_the_data_set_is_no_change_to_it(tmp_path):
    job = job_of(
        tmp_path,
        holds="self.settings = config",
        setting="config = argparse.Namespace(model=argparse.Namespace()); config.model",
        between="model = torch.nn.Linear(2, 2)",
        during="model.zero_grad()",
    )
    assert "workers" in offers_for(job).edits


def test_workers_are_not_spawned_from_a_script_that_has_no_main_guard(tmp_path):
    job = job_of(tmp_path)
    (made,) = job.facts.made
    spawning = replace(made, settings=made.settings | {"forks": False})
    job = replace(job, facts=replace(job.facts, made=(spawning,)))
    assert "__main__" in scripts.refusal(job, "workers")


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"between": "data.scale = epoch"}, "train.py:18 may change the data set"),
        ({"between": "loader.dataset.values.mul_(2)"}, "train.py:18 may change the data set"),
        ({"reads": "index = (index + epoch) % 12"}, "train.py:17 may change the data set"),
        ({"setting": "Numbers.set_epoch = print"}, "set_epoch"),
        ({"during": "if epoch > 5: next(iter(loader))"}, "train.py:22 reads the loader too"),
    ],
)
def test_workers_do_not_persist_where_a_later_epoch_would_differ(tmp_path, parts, reason):
    job = job_of(tmp_path, **parts)
    assert reason in scripts.refusal(job, "persistent-workers")
    assert "workers" in offers_for(job).edits


@pytest.mark.parametrize("style", scripts.STYLES)
def test_only_copies_to_the_gpu_stop_blocking_and_the_script_runs_without_one(tmp_path, style):
    copy = "batch.to(device).to(torch.float64).to('cpu')"
    job = with_batches_on_the_host(job_of(tmp_path, style, gpu=scripts.GPU, copy=copy))
    before = scripts.run(tmp_path / "train.py")["seen"]
    diff = scripts.apply(job, "pinned-copies")
    assert "DataLoader(data, 2, pin_memory=True)" in diff
    assert "batch.to(device, non_blocking=True).to(torch.float64).to('cpu')" in diff
    assert scripts.run(tmp_path / "train.py")["seen"] == before


@pytest.mark.parametrize(
    "parts",
    [
        {"during": "batch.zero_()"},
        {"during": "batch[0] = 1"},
        {"between": "if epoch > 5: buffer = torch.empty(2).pin_memory()"},
    ],
)
def test_a_copy_keeps_blocking_if_its_source_is_written_again(tmp_path, parts):
    job = with_batches_on_the_host(job_of(tmp_path, gpu=scripts.GPU, **parts))
    assert "might still be reading" in scripts.refusal(job, "pinned-copies")


@pytest.mark.gpu
def test_pinned_copies_bring_the_same_batches_to_a_gpu(tmp_path):
    path = scripts.write(tmp_path, SCRIPT.format(**PLAIN | {"copy": "batch.cuda()"}))
    job, before = replace(scripts.job_of(path), gpu=scripts.GPU), scripts.run(path)
    assert "batch.cuda(non_blocking=True)" in scripts.apply(job, "pinned-copies")
    after = scripts.run(path)
    assert after["batch"].is_pinned()
    assert torch.equal(torch.tensor(after["seen"]), torch.tensor(before["seen"]))
