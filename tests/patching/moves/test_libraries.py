"""Edits to scripts whose loop or loader belongs to a library."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from compiletui.profiling.patching.offers import offers_for
from compiletui.profiling.records.patches.code import HostRoom
from tests.patching import scripts

TRAINER = """
    import torch
    from transformers import HfArgumentParser, Trainer, TrainerCallback, TrainingArguments

    class Net(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    class Ends(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            step_ended()

    plain = dict(output_dir=__file__ + ".out", max_steps=5, save_strategy="no", use_cpu=True)
    SETTINGS
    data = [{"x": x} for x in torch.randn(64, 4)]
    trainer = Trainer(Net(4, 1), settings, train_dataset=data, callbacks=[Ends()])
    trainer.train()
"""
LIGHTNING = """
    import lightning as L
    import torch

    class Net(L.LightningModule):
        def __init__(self, workers=0):
            super().__init__()
            self.layer, self.workers = torch.nn.Linear(4, 1), workers
        def training_step(self, x):
            return self.layer(x).square().mean()
        def on_train_batch_end(self, *args):
            step_ended()
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())
        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.randn(16, 4), 2, num_workers=self.workers)

    trainer = L.Trainer(accelerator="cpu", max_steps=5, barebones=True)
    trainer.fit(Net())
"""
ACCELERATE = """
    import torch
    from accelerate import Accelerator

    loader = torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=2)
    loader = Accelerator(cpu=True).prepare(loader)
    for x in loader:
        step_ended()
"""

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _own_state():
    """These libraries keep their settings in the environment and in their classes."""
    state = pytest.importorskip("accelerate.state")
    with mock.patch.dict("os.environ"):
        yield
    state.AcceleratorState._reset_state(reset_partial_state=True)


def job_of(folder, text, **known):
    allow = ("tf32", "bfloat16")
    path = scripts.write(folder, text)
    job = scripts.job_of(path, gpu=scripts.GPU, allow=allow, wanted_workers=1, **known)
    return replace(job, facts=replace(job.facts, room=HostRoom(4, 2**36, 2**33, 2**30)))


@pytest.mark.parametrize(
    "settings",
    [
        "settings = TrainingArguments(optim='adamw_torch', **plain)",
        "parser = HfArgumentParser(TrainingArguments)\n    "
        "(settings,) = parser.parse_args_into_dataclasses(\n        "
        "[f'--{name}={value}' for name, value in plain.items()])",
    ],
)
def test_a_trainer_gets_its_own_settings_and_still_runs_without_a_gpu(tmp_path, settings):
    job = job_of(tmp_path, TRAINER.replace("SETTINGS", settings))
    fusing = ["fused-optimizer"] if "optim=" in settings else []
    diff = scripts.apply(job, "workers", "tf32", "autocast:bfloat16", *fusing)
    assert "torch.cuda.is_available()" in diff
    trainer = scripts.run(tmp_path / "train.py")["trainer"]
    assert (trainer.args.dataloader_num_workers, trainer.args.optim) == (1, "adamw_torch_fused")
    assert trainer.state.global_step == 5


STACKED = """
    class Block(torch.nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Net(torch.nn.Module):
        def __init__(self, width, _):
            super().__init__()
            self.blocks = torch.nn.Sequential(*(Block(torch.nn.Linear(4, 4)) for _ in range(3)))
        def forward(self, x):
            return {"loss": self.blocks(x).square().mean()}

    settings = TrainingArguments(**plain)
""".strip()


@pytest.mark.parametrize(
    ("style", "start", "shapes_vary"),
    [("plain", "trainer.train()", False), ("crlf", "result = trainer.train(None)", True)],
)
def test_a_trainers_blocks_are_compiled_before_it_trains(tmp_path, style, start, shapes_vary):
    text = TRAINER.replace("SETTINGS", STACKED).replace("trainer.train()", start)
    path = scripts.write(tmp_path, text, style)
    job = scripts.job_of(path, compiler="aot_eager", shapes_vary=shapes_vary)
    weights = scripts.run(path)["trainer"].model.state_dict()
    assert [name for name in offers_for(job).edits if name.startswith("compile")] == [
        "compile:blocks",
        "compile:setting",
    ]
    diff = scripts.apply(job, "compile:blocks")
    assert f"dynamic={shapes_vary}" in diff
    assert "+if trainer.args.n_gpu <= 1:" in diff
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch.testing.assert_close(scripts.run(path)["trainer"].model.state_dict(), weights)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] in (1, 2)


def test_a_trainers_blocks_stay_eager_if_the_script_traces_its_model(tmp_path):
    text = TRAINER.replace("SETTINGS", STACKED) + "    save = lambda m, x: torch.jit.trace(m, x)\n"
    edits = offers_for(job_of(tmp_path, text)).edits
    assert "compile:blocks" not in edits
    assert "compile:setting" in edits


def test_lightning_gets_its_own_precision_and_the_modules_own_setting(tmp_path):
    job = job_of(tmp_path, LIGHTNING)
    diff = scripts.apply(job, "workers", "fused-optimizer", "autocast:bfloat16")
    assert 'precision="bf16-mixed" if torch.cuda.is_available() else "32-true")' in diff
    assert "def __init__(self, workers=1)" in diff
    trainer = scripts.run(tmp_path / "train.py")["trainer"]
    assert (trainer.global_step, trainer.optimizers[0].defaults["fused"]) == (5, True)


def test_a_loader_that_accelerate_copies_is_edited_where_the_script_makes_it(tmp_path):
    assert "batch_size=2, num_workers=1)" in scripts.apply(job_of(tmp_path, ACCELERATE), "workers")
