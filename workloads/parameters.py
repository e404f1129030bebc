"""A workload's parameters, and how their values are written on the command line."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from enum import StrEnum

from compiletui import spelling
from compiletui.errors import UsageError, unknown_name

Value = bool | int | float | str | tuple[int, ...] | None

_FLAGS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}
_SHAPE = re.compile(r"\d+(x\d+)*|[(\[] *\d+( *, *\d+)*[ ,]*[)\]]")
_ALIASES = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "tf32": "high",
    "float": "float32",
    "double": "float64",
    "false": "off",
    "no": "off",
    "none": "off",
    "eval": "inference",
    "training": "train",
}
_MAX_DIGITS = 30


class Mode(StrEnum):
    """What one step does: inference, a forward pass with autograd, or forward and backward."""

    INFERENCE = "inference"
    FORWARD = "forward"
    TRAIN = "train"


@dataclass(frozen=True)
class Parameter:
    """A value that `-p NAME=VALUE` can set. Its type is that of its default."""

    name: str
    default: Value
    help: str = ""
    choices: tuple[str, ...] = ()
    minimum: int | None = None
    cpu_default: Value = None
    """A smaller default for the CPU, where there is one."""
    required: bool = False

    def default_on(self, device: str) -> Value:
        on_cpu = device == "cpu" and self.cpu_default is not None
        return self.cpu_default if on_cpu else self.default

    def parse(self, text: str) -> Value:
        """Converts `text` to the type of the default, and validates it."""
        text = text.strip()
        if self.choices:
            return self._choose(text)
        try:
            value = self._convert(text)
        except (ValueError, KeyError):
            raise UsageError(f"{self.name} takes {self._expected}, not {text!r}") from None
        if self.minimum is not None and isinstance(value, int | float) and value < self.minimum:
            raise UsageError(f"{self.name} must be at least {self.minimum}, not {text}")
        return value

    def _choose(self, text: str) -> str:
        """Also takes `torch.bfloat16` and `bf16` for `bfloat16`."""
        plain = text.lower().removeprefix("torch.")
        for name in (spelling.respell(text, self.choices), plain, _ALIASES.get(plain)):
            if name is not None and name in self.choices:
                return name
        raise unknown_name(self.name, text, self.choices)

    def _convert(self, text: str) -> Value:
        match self.default:
            case bool():
                return {**_FLAGS, "1": True, "0": False}[text.lower()]
            case int():
                return whole_number(text)
            case float():
                return _finite(text)
            case tuple():
                return _shape(text)
            case str():
                return text
        return literal(text)

    @property
    def _expected(self) -> str:
        kinds = {bool: "true or false", int: "a whole number", float: "a finite number"}
        return kinds.get(type(self.default), "a shape such as 8x3x224")


UNIVERSAL = {
    parameter.name: parameter
    for parameter in (
        Parameter(
            "mode",
            Mode.INFERENCE.value,
            "inference: eval(), no autograd. forward: train(), autograd on. train: and backward",
            tuple(mode.value for mode in Mode),
        ),
        Parameter(
            "matmul",
            "highest",
            "Precision of float32 matmuls; high allows TF32",
            ("highest", "high", "medium"),
        ),
        Parameter(
            "dtype",
            "keep",
            "Cast floating-point weights and inputs",
            ("keep", "float32", "bfloat16", "float16", "float64"),
        ),
        Parameter(
            "autocast", "off", "Run forward under torch.autocast", ("off", "bfloat16", "float16")
        ),
        Parameter("channels_last", False, "Lay out 4-D weights and inputs as NHWC"),
        Parameter("cudnn_benchmark", False, "Let cuDNN time its convolution algorithms"),
        Parameter("threads", 0, "CPU threads for operators; 0 keeps PyTorch's choice", minimum=0),
        Parameter(
            "optimizer",
            "none",
            "Add an optimizer's step to a training step",
            ("none", "sgd", "adam", "adamw", "sgd-fused", "adam-fused", "adamw-fused"),
        ),
    )
}


def with_defaults(params: Mapping[str, Value]) -> dict[str, Value]:
    """Adds the default of each universal parameter that `params` does not set."""
    return {name: parameter.default for name, parameter in UNIVERSAL.items()} | dict(params)


def literal(text: str) -> Value:
    """Parses a value of unknown type: a bool, None, a number, a shape, or else a string."""
    if text.lower() in ("true", "false"):
        return _FLAGS[text.lower()]
    if text.lower() == "none":
        return None
    for convert in (int, _finite):
        try:
            return convert(text)
        except ValueError:
            continue
    return _shape(text) if _SHAPE.fullmatch(text) else text


def spell(value: object) -> str:
    """A value as it is typed after `-p NAME=`."""
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def whole_number(text: str) -> int:
    """Also takes `1e6` and `4096.0`, but no number with a fraction."""
    try:
        number = Decimal(text)
        if number.adjusted() < _MAX_DIGITS and number == number.to_integral_value():
            return int(number)
    except (InvalidOperation, OverflowError):
        pass
    raise ValueError(text)


def _shape(text: str) -> tuple[int, ...]:
    """Takes `2x8`, `(2, 8)`, `[2, 8]` and `torch.Size([2, 8])`."""
    sizes = text.removeprefix("torch.Size").strip("()[] ").removesuffix(",")
    return tuple(whole_number(size) for size in re.split("[xX,\N{MULTIPLICATION SIGN}]", sizes))


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(text)
    return value
