"""The text of a reproducer."""

import platform
import textwrap
from dataclasses import dataclass, field
from typing import Any

import torch

from compiletui.profiling.capture.hooks.bisecting import contents, controls
from compiletui.profiling.capture.tasks.bisect.reproducer.source import SourceWriter
from compiletui.profiling.masking.text import masked

COMPILE_LINE = "got = run(lambda function: torch.compile("
"""How the one line that compiles begins."""
GRADIENT = "gradient of "
"""How the script's failure begins if a gradient is wrong."""

_MOST_NAMED = 8

_RUN = '''def run(prepare):
    """Every output, every tensor as the calls leave it, and every gradient."""
    torch.manual_seed(0)
    t = make_tensors()
    function, calls = build(t)
    function, results = prepare(function), {{}}
    for number, (args, kwargs) in enumerate(calls):
        torch.manual_seed(1)
        with {modes}:
            outputs = [x for x in tree_leaves(function(*args, **kwargs)) if torch.is_tensor(x)]
        for index, output in enumerate(outputs):
            results[f"output {{index}} of call {{number}}"] = output.detach().clone()
{backward}    results |= {{name: x.detach() for name, x in t.items()}}
    trained = [name for name in t if t[name].requires_grad]
    return results | {{f"{gradient}{{name}}": t[name].grad for name in trained}}'''

_BACKWARD = """        heads = [output for output in outputs if output.requires_grad]
        seeded = torch.Generator().manual_seed(2)
        gradients = [torch.randn(head.shape, generator=seeded).to(head) for head in heads]
        torch.autograd.backward(heads, gradients)
"""

_COMPARE = """def compare(name, got, expected):
    assert (got is None) == (expected is None), f"{name} is missing on one side"
    if got is None:
        return
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), f"{name} has another form"
    if not (got.is_floating_point() or got.is_complex()):
        assert torch.equal(got, expected), f"{name} differs from eager's"
        return
    finite = expected.isfinite()
    assert torch.equal(got.isfinite(), finite), f"{name} has NaN or infinity in other places"
    got, expected = (x[finite].to(torch.cdouble) for x in (got, expected))
    error, norm = (got - expected).norm(), expected.norm()
    message = f"{name} differs from eager's by {error / norm:.2g} of its norm"
    assert error <= TOLERANCE * norm, message"""


@dataclass
class Draft:
    """A function with its calls, as source, and the modes that they were made in."""

    holds: str
    writer: SourceWriter
    function: str = ""
    calls: list[str] = field(default_factory=list)
    modes: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those of `torch.compile`."""

    def note_modes(self, device: torch.device) -> None:
        self.modes = "torch.enable_grad()" if torch.is_grad_enabled() else "torch.no_grad()"
        if torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
            self.modes += f', torch.autocast("{device.type}", {dtype})'


@dataclass(frozen=True)
class ScriptSettings:
    """What all drafts of one fault have in common."""

    about: str
    device: torch.device
    trains: bool
    tolerance: float
    options: dict[str, Any]
    """Settings of torch, by the names that a backend's options have."""


def text(draft: Draft, settings: ScriptSettings, tensors: list[str], data: str | None) -> str:
    """`data` is None for random tensors, and otherwise the constant that holds the user's."""
    writer = draft.writer
    arguments = "".join(f", {k}={_setting(writer, v, k)}" for k, v in draft.arguments.items())
    calls = "".join(f"    {call},\n" for call in draft.calls)
    build = [*writer.statements, f"function = {draft.function}", f"return function, [\n{calls}]"]
    blocks = [
        _docstring(draft, settings, data is not None) + _preamble(writer, settings, bool(data)),
        *writer.definitions,
        _function("make_tensors()", [*tensors, "return t"]),
        _function("build(t)", build),
        _RUN.format(
            gradient=GRADIENT, modes=draft.modes, backward=_BACKWARD if settings.trains else ""
        ),
        _COMPARE,
        data or "",
        "expected = run(lambda function: function)\n"
        f"{COMPILE_LINE}function{arguments}))\n"
        "for name in expected:\n"
        "    compare(name, got.get(name), expected[name])\n"
        'print("The results agree.")',
    ]
    return "\n\n\n".join(filter(None, blocks)) + "\n"


def other_values(draft: Draft) -> str:
    """What the script holds of the user's besides code and tensors, as a sentence."""
    writer = draft.writer
    sentence = "It holds the settings that its code reads"
    if writer.needs.keeps_settings:
        sentence = "It holds all the numbers, plain words and keys of your model's settings"
    places = [place.strip(".") for place in writer.real_values]
    if len(places) > _MOST_NAMED:
        places[_MOST_NAMED:] = [f"{len(places) - _MOST_NAMED} more"]
    if places:
        sentence += f", and the real values of {', '.join(places)}"
    return f"{sentence}."


def _preamble(writer: SourceWriter, settings: ScriptSettings, embeds_data: bool) -> str:
    """The imports, and then torch's settings."""
    imports, assignments = set(writer.imports), []
    for option, value in settings.options.items():
        module, name = controls.config_of(option)
        imports.add(f"import {module}")
        assignments.append(f"{module}.{name} = {value!r}")
    if embeds_data:
        imports |= {"import base64", "import io"}
    assignments += [*_precision(settings.device), f"TOLERANCE = {settings.tolerance:.2g}"]
    return "\n".join([*sorted(imports), contents.IMPORT_TREE_LEAVES, "", *assignments])


def _setting(writer: SourceWriter, value: Any, name: str) -> str:
    """An argument of `torch.compile`. Its `options` are read by torch, so all are needed."""
    if isinstance(value, str):
        return repr(value)
    if isinstance(value, dict):
        return writer.keywords(value, name)
    return writer.expression(value, name)


def _docstring(draft: Draft, settings: ScriptSettings, carries_data: bool) -> str:
    device = settings.device
    machine = f"CPU ({platform.machine()})"
    if device.type == "cuda":
        machine = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}"
    tensors = "Its tensors are random, with the real shapes and ranges."
    if carries_data:
        tensors = "It carries real weights or input data: random ones did not show the fault."
    paragraphs = [
        masked(settings.about),
        f"This script holds {draft.holds}. {tensors} {other_values(draft)} It fails as it is, "
        "and passes when the call that compiles, near its end, is taken out.",
        f"torch {torch.__version__}, Python {platform.python_version()}, {machine}",
    ]
    body = "\n\n".join(textwrap.fill(each, 96) for each in paragraphs)
    return '"""{}\n"""\n\n'.format(body.replace("\\", "\\\\").replace('"', "'"))


def _precision(device: torch.device) -> list[str]:
    lines = []
    matmul = torch.get_float32_matmul_precision()
    if matmul != "highest":
        lines.append(f'torch.set_float32_matmul_precision("{matmul}")')
    if device.type == "cpu":
        lines.append(f"torch.set_num_threads({torch.get_num_threads()})")
    return lines


def _function(signature: str, lines: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(lines), "    ")
