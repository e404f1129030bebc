"""One recording of a script lists all its graph breaks, and says what they leave uncompiled."""

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.findings import scope
from compiletui.profiling.analysis.findings.finding import Evidence
from tests.support import frame_of, line_of, profile_of, write_file

SCRIPT = """
    class Block(nn.Module):
        def forward(self, x):
            if x.abs().max() > 50:
                x = x.clamp(-50, 50)
            return x.sin()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks, self.calls = nn.ModuleList([Block(), Block(), nn.Linear(8, 8)]), 0

        def forward(self, x):
            self.calls += 1
            for block in self.blocks:
                x = block(x)
            self.norm = x.norm().item()
            return x.tanh() / self.calls

    model = torch.compile(Net(), backend="eager")
    for _ in range(10**6):
        model(torch.ones(8)).cos()
"""


def test_a_function_that_dynamo_gave_up_on_is_searched_and_is_not_out_of_scope(
    record_warm, project
):
    file = write_file(project / "net.py", SCRIPT)
    run = record_warm("python net.py", ["as-written"])
    rows = frame_of(run, "compile", "as-written").query("kind != 'graph'")
    assert list(zip(rows["cause"], rows["line"], rows["hidden"], strict=True)) == [
        ("branch", line_of(file, "if x.abs()"), False),
        ("scalar-read", line_of(file, ".item()"), True),
        ("number", line_of(file, "self.calls += 1"), True),
    ]
    first = rows.iloc[0]
    assert first["description"].endswith("Net.forward runs uncompiled")
    assert (
        first["stack"]
        == "<module> (net.py:22) > Net.forward (net.py:16) > Block.forward (net.py:4)"
    )
    assert "torch.cond" in first["hint"]

    profile = profile_of(run, "as-written")
    evidence = Evidence(Comparison(profile, profile))
    units = [unit for unit in profile.attribution.units if unit.keys]
    in_scope = {unit.name: scope.is_in_scope(evidence, unit) for unit in units}
    assert (in_scope["tanh"], in_scope["cos"]) == (True, False)
