"""Taking waits out of a step, with all that the script prints left as it was."""

import gc
import textwrap

import pytest
import torch

from compiletui.profiling.patching.offers import offers_for
from tests.patching import scripts

METER = """
class Meter:
    def __init__(self):
        self.val = self.sum = self.count = 0

    def update(self, val, n=1):
        self.val = val
        self.sum += val * n
        self.count += n

    @property
    def avg(self):
        return self.sum / self.count

    def __str__(self):
        return "{val} {sum:.9f}".format(**self.__dict__)
"""


def script(step, before="pass", rarely="pass", after="pass", top=""):
    def block(code, depth):
        return textwrap.indent(code, "    " * depth)

    return f"""
import gc, json, math, time
import torch
{top}
model = torch.nn.Linear(4, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

def train():
{block(before, 1)}
    for i, x in enumerate(torch.randn(23, 4).split(2)):
        y = x[:, :3].argmax(1)
        output = model(x)
        loss = torch.nn.functional.cross_entropy(output, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
{block(step, 2)}
        if i % 5 == 4:
{block(rarely, 3)}
        step_ended()
{block(after, 1)}

for epoch in range(2):
    train()
"""


def job_of(tmp_path, text, style="plain"):
    return scripts.job_of(scripts.write(tmp_path, text, style), gpu=scripts.GPU)


def patched(tmp_path, capsys, text, name, style="plain"):
    job = job_of(tmp_path, text, style)
    before = capsys.readouterr().out
    diff = scripts.apply(job, name)
    scripts.run(tmp_path / "train.py")
    assert capsys.readouterr().out == before
    return diff


KEPT = {
    "sum": (
        script(
            "total += loss.item() * x.size(0)",
            "total = 0.",
            "print(total / 5, math.exp(total), f'{total}')\ntotal = 0",
            "total /= len(x)\nprint(json.dumps({'loss': total}))",
        ),
        "total += loss.detach().double() * x.size(0)",
    ),
    "count": (
        script(
            "right += (output.argmax(1) == y).sum().item()",
            "right = 0",
            after="print(f'{right}', right / 23)",
        ),
        "print(f'{int(right)}', int(right) / 23)",
    ),
    "set beside other values": (
        script(
            "total += loss.item()\nright += (output.argmax(1) == y).sum().item()",
            "name, total, right = 'run', 0.0, 0",
            after="print(name, [total, right])",
        ),
        "print(name, [float(total), int(right)])",
    ),
    "cast": (
        script("mean = 0.9 * mean + 0.1 * float(loss)", "mean = 0", "print([mean])"),
        "print([float(mean)])",
    ),
    "read a step later": (
        script("last = loss.detach().cpu().item()").replace(
            "        y = x", "        if i == 7:\n            print([last])\n        y = x"
        ),
        "print([float(last)])",
    ),
    "list": (
        script(
            "losses.append(loss.item())",
            "losses = []",
            "print(losses[-2:], losses[0])",
            "print(losses)",
        ),
        "losses[:] = [float(each) for each in losses]",
    ),
    "predictions": (
        script("seen.append(output.argmax(1).cpu().numpy())", "seen = []", after="print(seen)"),
        "seen.append(output.argmax(1).detach().clone())",
    ),
    "meter": (
        script(
            "losses.update(loss.item(), len(x))\nother.update(y.float().mean())",
            "losses = Meter()\nother = Meter()",
            "print(*map(str, [losses, other]))",
            "print([losses.avg, other.avg])",
            METER,
        ),
        "print([float(losses.avg), other.avg])",
    ),
    "returned": (
        script(
            "value, size = measure(loss)\ntotal += value",
            "total = 0",
            after="print([total])",
            top="def measure(loss):\n    return loss.item(), 2",
        ),
        "return loss.detach().double(), 2",
    ),
    "only printed": (
        script("value = loss.item()", rarely="print([value])"),
        "+            value = loss.item()",
    ),
    "changed before it is printed": (
        script("value = loss.item()\nloss /= 2", rarely="print([value])"),
        "value = loss.detach().double()",
    ),
    "any accelerator": (
        script("total += loss.item()", "total = 0", "print([total])", top="torch.accelerator"),
        "total += number_on_gpu(loss)",
    ),
}


@pytest.mark.parametrize("case", KEPT)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_metric_stays_a_tensor_and_prints_the_same(tmp_path, capsys, case):
    text, line = KEPT[case]
    assert line in patched(tmp_path, capsys, text, "metrics-on-gpu")


@pytest.mark.parametrize("style", ["crlf", "tabs"])
@pytest.mark.parametrize("case", ["list", "only printed", "any accelerator"])
def test_metrics_keep_the_files_style(tmp_path, capsys, case, style):
    patched(tmp_path, capsys, KEPT[case][0], "metrics-on-gpu", style)
    text = (tmp_path / "train.py").read_bytes().decode()
    assert scripts.STYLES[style](text.replace("\r\n", "\n")) == text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (script("value = loss.item()\nif value > 9:\n    break"), "the branch at train.py:"),
        (script("print(f'{loss.item():.2f}')"), "printed in every step"),
        (script("json.dumps({'loss': loss.item()})"), "cannot be followed"),
        (script("last = loss.item()", "last = None", after="print(last)"), "may not be a number"),
        (script("last = loss.item()", "n, last = 0, None", after="print(last)"), "not be a number"),
        (script("total += loss.item()\nold = total", "total = 0"), "two variables at once"),
        (script("right += y.sum().item()", "right = 0", after="right /= 2"), "becomes a fraction"),
        (script("a.append(loss.item())", "a = []\nb = {'loss': a}"), "use of the list"),
        (script("a.append(output.detach().cpu())", "a = []"), "would fill the GPU"),
        (
            script(
                "a.update(loss.item())", "a = Meter()", "for b in [a]: print([b.sum])", top=METER
            ),
            "cannot be followed",
        ),
        (
            script(
                "a.update(loss.item())", "a = Meter()", after="lambda: torch.save(a, '')", top=METER
            ),
            "would save it",
        ),
    ],
    ids=range(11),
)
def test_a_metric_that_is_needed_as_a_number_is_refused(tmp_path, text, reason):
    assert reason in scripts.refusal(job_of(tmp_path, text), "metrics-on-gpu")


@pytest.fixture
def waits(monkeypatch):
    seen = []
    for name in ("synchronize", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, lambda name=name: seen.append(name))
    monkeypatch.setattr(gc, "collect", lambda: seen.append("collect"))
    monkeypatch.setattr(gc, "freeze", lambda: seen.append("freeze"))
    return seen


@pytest.mark.parametrize("style", scripts.STYLES)
def test_needless_calls_go_from_the_step_and_stay_elsewhere(tmp_path, waits, style):
    step = "if model:\n    empty_cache()\nif i >= 0: torch.cuda.synchronize()\ngc.collect()"
    text = script(step, after="empty_cache()", top="from torch.cuda import empty_cache")
    diff = scripts.apply(
        job_of(tmp_path, text, style), "no-empty-cache", "no-synchronize", "gc-freeze"
    )
    waits.clear()
    scripts.run(tmp_path / "train.py")
    assert waits == ["freeze", "empty_cache", "empty_cache"]
    assert "+pass" not in "".join(diff.split())


@pytest.mark.parametrize(
    ("name", "step", "reason"),
    [
        ("no-synchronize", "torch.cuda.synchronize()\nprint(time.time())", "the timer at"),
        (
            "no-synchronize",
            "loss.to('cpu', non_blocking=True)\ntorch.cuda.synchronize()",
            "without blocking",
        ),
        ("no-empty-cache", "torch.cuda.empty_cache()\nlambda: torch.cuda.mem_get_info()", "cached"),
        ("gc-freeze", "gc.collect()\nlambda: gc.disable()", "manages the collector"),
        (
            "no-anomaly-detection",
            "try:\n    with torch.autograd.detect_anomaly(): x\nexcept RuntimeError: x",
            "may catch",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Anomaly")
def test_a_call_that_something_needs_is_refused(tmp_path, waits, name, step, reason):
    assert reason in scripts.refusal(job_of(tmp_path, script(step)), name)


@pytest.mark.parametrize(
    ("top", "step", "style"),
    [
        ("torch.autograd.set_detect_anomaly(True)", "", "crlf"),
        ("from torch import autograd", "with autograd.detect_anomaly():", "tabs"),
        ("", "with torch.no_grad(), torch.autograd.set_detect_anomaly(True):", "plain"),
    ],
)
@pytest.mark.filterwarnings("ignore:Anomaly")
def test_anomaly_detection_is_turned_off(tmp_path, capsys, top, step, style):
    text = script(f"{step or 'if model:'}\n    print(torch.is_anomaly_enabled())", top=top)
    with torch.autograd.set_detect_anomaly(False):
        job = scripts.job_of(scripts.write(tmp_path, text, style))
    assert set(capsys.readouterr().out.split()) == {"True"}
    scripts.apply(job, "no-anomaly-detection")
    scripts.run(tmp_path / "train.py")
    assert set(capsys.readouterr().out.split()) == {"False"}


def test_a_scripts_own_switch_for_anomalies_is_advice(tmp_path):
    text = script("pass", top="debug = True\ntorch.autograd.set_detect_anomaly(debug)")
    with torch.autograd.set_detect_anomaly(False):
        edit = offers_for(job_of(tmp_path, text)).edits["no-anomaly-detection"]
    assert "`debug`" in edit.in_words
