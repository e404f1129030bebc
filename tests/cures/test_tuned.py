"""A tuning finds the cures in the trial that first compiled the script."""

from dataclasses import replace

from compiletui.profiling.patching.offers import offers_for
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import (
    Compilation,
    CompileEvent,
    EventKind,
    StackFrame,
)
from compiletui.profiling.runs.run import Run
from compiletui.profiling.tuning.cures.tuned import with_cures_of_compiling
from tests.patching import scripts
from tests.tuning import staged_edits

SCRIPT = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        if x.max() > 1:
            x = x.tanh()
        return x

net = Net(4, 4)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(5):
    loss = net(torch.randn(2, 4)).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    step_ended()
"""


def test_a_cure_is_offered_on_top_of_the_edit_that_compiled(tmp_path):
    path = scripts.write(tmp_path, SCRIPT)
    job = scripts.job_of(path)
    offers, tuning = offers_for(job), staged_edits.StagedEdits()
    assert with_cures_of_compiling(offers, job, tuning.run) is offers

    folder = tuning.add((), (100, 100)).run.folder
    search = folder.patches.read()
    trial = replace(search.trials[0], edits=("compile:model",))
    folder.patches.write(replace(search, trials=(trial,)))
    edited = offers.patch(trial.edits).files[0].content.decode().splitlines()
    line = edited.index("        if x.max() > 1:") + 1
    stack = (StackFrame(str(path), line, "Net.forward", own=True),)
    event = CompileEvent(
        EventKind.BREAK, "", str(path), line, cause=CompileCause.BRANCH, stack=stack
    )
    after = Run(folder.trial(0).path).cells()[1]
    after.folder.compilation.write(Compilation(0.1, events=(event,)))

    offers = with_cures_of_compiling(offers, job, tuning.run)
    names = tuple(edit.name for edit in offers.with_needs("branch-train-6:where"))
    assert names == ("compile:model", "branch-train-6:where")
    cured = offers.patch(names).files[0].content.decode()
    assert "@torch.compile" in cured
    assert "x = torch.where(x.max() > 1, x.tanh(), x)" in cured
