"""A small training script whose parts a test can spell as it likes."""

import torch

from tests.patching import scripts

SCRIPT = """
    import torch
    from torch import nn, optim

    {top}

    def train(model, optimizer, lr):
        for step in range(6):
            x, y = torch.randn({shape}), torch.randn(4, 1)
            {zero}
            # The forward pass.
            output = {forward}
            loss = nn.functional.mse_loss(output, y)
            {backward}
            {update}
            {after}
            step_ended()

    model = {model}
    optimizer = {optimizer}
    {resume}
    train(model, optimizer, 0.01)
"""
PLAIN = {
    **dict.fromkeys(("top", "after", "resume"), "pass"),
    "shape": "4, 8",
    "zero": "model.zero_grad()",
    "forward": "model(x)",
    "backward": "loss.backward()",
    "update": "optimizer.step()",
    "model": "nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))",
    "optimizer": "optim.AdamW(model.parameters(), lr=0.01)",
}
CONVOLVES = frozenset({"aten::convolution"})


def job_of(folder, parts=(), style="plain", **known):
    """A part's later lines are indented as its first is."""
    text = SCRIPT
    for name, code in (PLAIN | dict(parts)).items():
        line = next(line for line in SCRIPT.splitlines() if f"{{{name}}}" in line)
        indent = line[: len(line) - len(line.lstrip())]
        text = text.replace(f"{{{name}}}", code.replace("\n", "\n" + indent))
    return scripts.job_of(scripts.write(folder, text, style), **known)


def apply_and_compare(job, folder, *names, tolerance=1e-5):
    """Asserts that the patched script ends with the same weights. Returns the diff and globals."""
    before = scripts.run(folder / "train.py")["model"].state_dict()
    diff = scripts.apply(job, *names)
    after = scripts.run(folder / "train.py")
    torch.testing.assert_close(after["model"].state_dict(), before, atol=tolerance, rtol=0)
    return diff, after
