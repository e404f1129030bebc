"""A script that loads new weights never runs a backend that has kept the old ones."""

import re

from tests.record.checks import outcomes
from tests.support import write_file

ACTOR = """
import torch
from torch import nn

def copying(graph, example_inputs):
    kept = [x.clone() if isinstance(x, nn.Parameter) else None for x in example_inputs]
    return lambda *args: graph(*(x if k is None else k for x, k in zip(args, kept)))

actor = nn.Linear(8, 8).eval()
compiled = torch.compile(actor, backend=copying)
with torch.no_grad():
    for call in range(4000):
        if call % 20 == 19:
            actor.load_state_dict(nn.Linear(8, 8).state_dict())
        x = torch.randn(2, 8)
        print("gap", (compiled(x) - actor.forward(x)).abs().max().item(), flush=True)
"""


def test_it_is_wrong_from_the_first_load_and_eager_stands_in(record_warm, project):
    write_file(project / "actor.py", ACTOR)
    run = record_warm("python actor.py", backends=())
    found = outcomes(run)
    assert (found["eager"], found["as-written"][0]) == (("ok", None), "wrong")
    assert "the script changed Linear.weight" in found["as-written"][1]
    gaps = re.findall(r"^gap (\S+)$", run.folder.output.read_text(), re.MULTILINE)
    assert len(gaps) > 25
    assert set(gaps) == {"0.0"}
