"""Padding is counted in a script's batches, and ordinary data is never taken for it."""

import pytest
import torch
from torch import nn

from compiletui.profiling.analysis.findings.padding import removable
from compiletui.profiling.capture.targets.script.padding import PaddingWatch
from compiletui.profiling.records.host.batches import PaddedBatches
from compiletui.profiling.records.labels import SourceLocation
from tests.support import frame_of, line_of, profile_of, recorded, write_file

LENGTHS = ([4, 20, 6], [10, 2, 12])


class Model(nn.Module):
    def forward(self, x, attention_mask=None, **more): ...


def counted(*calls):
    watch, model = PaddingWatch(), Model()
    for args, kwargs in calls:
        watch.note_call(model, args, kwargs)
    return watch.result(None)


def drawn(values, *shape):
    return torch.randint(values, shape, generator=torch.Generator().manual_seed(0))


def tokens(real):
    return (drawn(1000, *real.shape) + 1) * real


def features(real):
    return torch.ones(*real.shape, 4)


PADDED = {
    "on the right": lambda real: ((tokens(real),), {}),
    "on the left": lambda real: ((tokens(real).flip(1),), {}),
    "sequence first": lambda real: ((tokens(real).T,), {}),
    "in a dictionary": lambda real: (({"ids": tokens(real)},), {}),
    "a positional mask": lambda real: ((features(real), real.long()), {}),
    "an additive mask": lambda real: ((features(real), ~real * -1e9), {}),
    "a padding mask": lambda real: ((features(real),), {"src_key_padding_mask": ~real}),
}


@pytest.mark.parametrize("kind", PADDED)
def test_padding_is_counted_as_it_is_and_as_it_could_be(kind):
    masks = [torch.arange(32) < torch.tensor(lengths)[:, None] for lengths in LENGTHS]
    found = counted(*map(PADDED[kind], masks))
    assert (found.batches, found.positions, found.real) == (2, 192, 54)
    assert (found.if_cut, found.if_grouped) == (3 * 20 + 3 * 12, 3 * 6 + 3 * 20)
    assert found.location.file == __file__


PROMPTS = torch.arange(32) < torch.tensor([4, 20, 6])[:, None]
ORDINARY = {
    "random tokens": ((drawn(50_000, 64, 128),), {}),
    "a small alphabet": ((drawn(2, 512, 64),), {}),
    "a last token": ((tokens(torch.arange(32).expand(8, 32) < 31),), {}),
    "constant columns": ((tokens(torch.arange(32).expand(8, 32) < 16),), {}),
    "sparse counts": (((drawn(10, 64, 128) == 0).long(),), {}),
    "segment ids": ((PROMPTS.long(),), {}),
    "document ids": ((drawn(9, 8, 256).eq(0).cumsum(1).clamp(max=20),), {}),
    "labels": ((features(PROMPTS),), {"labels": tokens(PROMPTS)}),
    "ignored labels": ((tokens(PROMPTS).masked_fill(~PROMPTS, -100),), {}),
    "a loss mask": ((features(PROMPTS),), {"loss_mask": PROMPTS}),
    "images": ((tokens(PROMPTS).to(torch.uint8),), {}),
    "packed rows": ((drawn(1000, 3, 32), 1 + PROMPTS.long()), {}),
    "a causal mask": ((drawn(1000, 32, 32), torch.ones(32, 32).tril()), {}),
    "a cache's mask": ((drawn(1000, 3, 1), PROMPTS.flip(1)), {}),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_data_is_not_padding(kind):
    assert counted(ORDINARY[kind]) is None


@pytest.mark.parametrize(
    ("if_cut", "if_grouped", "expected"),
    [(60, 50, (0.4, False)), (100, 50, (0.5, True)), (99, 98, None)],
)
def test_grouping_is_advised_only_where_cutting_gains_little(if_cut, if_grouped, expected):
    profile = profile_of(recorded("gpt-train"), "eager")
    profile.padded_batches = PaddedBatches(4, 100, 40, if_cut, if_grouped, SourceLocation())
    found = removable(profile)
    assert (found and (round(found.share, 6), found.reorders)) == expected


SCRIPT = """
def collate(lengths):
    return torch.arange(1, 41) * (torch.arange(40) < torch.stack(lengths)[:, None])
model = nn.Sequential(nn.Embedding(41, 8), nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.0)
for ids in torch.utils.data.DataLoader(torch.tensor([4, 10] * 10**5), 2, collate_fn=collate):
    model(ids).sum().backward()
    optimizer.step()
"""


def test_a_recording_names_the_collator_that_pads(record_warm, project):
    script = write_file(project / "padded.py", SCRIPT)
    run = record_warm("python padded.py")
    found = frame_of(run, "findings", "dynamo-eager").set_index("code").loc["padding"]
    assert (found["file"], found["line"]) == (str(script), line_of(script, "def collate"))
    assert removable(profile_of(run, "eager")).share == 0.75
