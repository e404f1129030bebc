"""The catalogue of backends, and the parser of their options. `capture.backends` runs them."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import StrEnum

from compiletui import spelling
from compiletui.errors import UsageError, unknown_name
from compiletui.workloads import files
from compiletui.workloads.parameters import Value, literal, spell

EAGER = "eager"
AS_WRITTEN = "as-written"
DEFAULT = ("inductor",)
DYNAMO_OPTIONS = ("dynamic", "fullgraph")
"""Arguments of `torch.compile` itself."""
SCOPE_OPTIONS = ("scope", "skip", "optimizer")
"""The options that say what to compile."""
GRAPH = "graph"
WHOLE_STEP = "step"
"""The option that replays a workload's step as a CUDA graph, and its one value."""
SETTING_PREFIXES = ("dynamo.", "functorch.")
"""The options that are settings of torch. Any other option goes to the compiler behind Dynamo."""

_COMMON_OPTIONS = (*DYNAMO_OPTIONS, *SCOPE_OPTIONS, GRAPH)
_REPEATABLE = ("scope", "skip")
_SEPARATOR = "|"
"""Joins the values of an option that is given several times."""

# The `+` that starts an option. One in a file's path, or in an exponent (`1e+3`), does not match.
_PLUS = re.compile(r"\+(?!.*\.[pP][yY]:|(?<=\d[eE]\+)\d)")


class ScopeName(StrEnum):
    """The values of `scope` that are not a module's class or path."""

    WHOLE = "whole"
    MODEL = "model"
    BLOCKS = "blocks"
    BLOCKS_AND_LOSS = "blocks-and-loss"


@dataclass(frozen=True)
class Backend:
    """A named way to compile a workload, and what it needs in order to run."""

    name: str
    description: str
    dynamo: str | None = None
    """The `backend` argument of `torch.compile`, for those that go through it."""
    mode: str | None = None
    """The `mode` argument of `torch.compile`."""
    cuda_graphs: bool = False
    autotunes: bool = False
    """Whether it benchmarks kernels while compiling, and so must not share the device."""
    takes_options: bool = False
    """Whether the compiler behind Dynamo has options of its own."""
    options: dict[str, Value] = field(default_factory=dict)
    """The default values of those options."""
    packages: dict[str, str] = field(default_factory=dict)
    """The modules that it imports, each mapped to the name of its pip package."""
    gpu_only: bool = False
    inference_only: bool = False
    copies_weights: bool = False
    """Whether what it builds holds its own copy of the weights."""
    fuses: bool = False
    """Whether it is meant to launch other kernels than eager does."""
    foreign_memory: bool = False
    """Whether its runtime allocates memory that torch cannot see."""


def _inductor(mode: str | None, description: str) -> Backend:
    return Backend(
        mode or "inductor",
        description,
        "inductor",
        mode,
        cuda_graphs=mode in ("reduce-overhead", "max-autotune"),
        autotunes="autotune" in str(mode),
        takes_options=True,
        fuses=True,
    )


CATALOGUE = {
    backend.name: backend
    for backend in (
        Backend(EAGER, "No compiler at all: the baseline"),
        Backend(AS_WRITTEN, "The code's own torch.compile calls, unchanged", fuses=True),
        _inductor(None, "torch.compile's default mode: fused Triton or C++ kernels"),
        _inductor("reduce-overhead", "Inductor, replayed as CUDA graphs"),
        _inductor(
            "max-autotune",
            "Inductor with autotuned matmuls and convolutions, and CUDA graphs",
        ),
        _inductor("max-autotune-no-cudagraphs", "Inductor, autotuned, without CUDA graphs"),
        Backend("dynamo-eager", "Dynamo alone, running its graph eagerly", "eager"),
        Backend("aot_eager", "Dynamo and AOTAutograd, running ATen's own kernels", "aot_eager"),
        Backend(
            "cudagraphs",
            "ATen's own kernels, replayed as CUDA graphs",
            "cudagraphs",
            cuda_graphs=True,
            gpu_only=True,
        ),
        Backend("aot-nop", "AOTAutograd without Dynamo, with compilers that do nothing"),
        Backend("fx", "The graph of ATen operators that make_fx records"),
        Backend("fx-cse", "The make_fx graph after common-subexpression elimination"),
        Backend(
            "torchscript", "TorchScript, with the NNC fuser where the build has it", fuses=True
        ),
        Backend(
            "torchscript-frozen",
            "TorchScript after optimize_for_inference",
            inference_only=True,
            copies_weights=True,
        ),
        Backend(
            "onnxruntime",
            "Exported to ONNX and run by ONNX Runtime",
            packages={"onnxruntime": "onnxruntime", "onnx": "onnx", "onnxscript": "onnxscript"},
            inference_only=True,
            copies_weights=True,
            foreign_memory=True,
        ),
        Backend(
            "tvm",
            "Apache TVM, untuned, compiling AOTAutograd's forward and backward graphs",
            "tvm",
            packages={"tvm": "apache-tvm"},
            foreign_memory=True,
        ),
        Backend(
            "tensorrt",
            "Torch-TensorRT",
            "tensorrt",
            autotunes=True,
            fuses=True,
            takes_options=True,
            # By default it falls back to eager when a build fails or a graph is small.
            options={"pass_through_build_failures": True, "min_block_size": 1},
            packages={"torch_tensorrt": "torch-tensorrt"},
            gpu_only=True,
            inference_only=True,
            copies_weights=True,
            foreign_memory=True,
        ),
    )
}


@dataclass(frozen=True)
class BackendSpec:
    """A backend with its options, as in `inductor+freezing=true`."""

    name: str
    options: dict[str, Value] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "BackendSpec":
        name, *settings = (part.strip() for part in _PLUS.split(text))
        options: dict[str, Value] = {}
        for setting in settings:
            option, equals, value = (part.strip() for part in setting.partition("="))
            if not (option and equals and value):
                raise UsageError(f"backend options are written NAME+OPTION=VALUE, not {text!r}")
            option = spelling.respell(option, _COMMON_OPTIONS)
            if option == "scope" and not value.istitle():  # `Model` is the name of a class.
                value = str(spelling.respell(value, ScopeName))
            if option not in _REPEATABLE:
                options[option] = literal(value)
            elif option in options:
                options[option] = f"{options[option]}{_SEPARATOR}{value}"
            else:
                options[option] = value
        if name.lower().endswith(".py"):
            raise UsageError(f"name the backend's function too, as in {name}:FUNCTION")
        choice = cls(spelling.respell(name, CATALOGUE), options)
        choice._check()
        return choice

    def __str__(self) -> str:
        parts = [self.name]
        for option, value in self.options.items():
            texts = self._values(option) if option in _REPEATABLE else (spell(value),)
            parts += [f"{option}={text}" for text in texts]
        return "+".join(parts)

    @property
    def backend(self) -> Backend:
        """The catalogue's entry, or a new one for a user's function or a registered backend."""
        if self.name in CATALOGUE:
            return CATALOGUE[self.name]
        about = "Your own Dynamo backend" if files.is_file(self.name) else "Registered with Dynamo"
        return Backend(self.name, about, self.name, takes_options=True, fuses=True)

    @property
    def dynamo_options(self) -> dict[str, Value]:
        return {name: value for name, value in self.options.items() if name in DYNAMO_OPTIONS}

    @property
    def compiler_options(self) -> dict[str, Value]:
        others = (*_COMMON_OPTIONS, *self.torch_settings)
        given = {name: value for name, value in self.options.items() if name not in others}
        return self.backend.options | given

    @property
    def torch_settings(self) -> dict[str, Value]:
        return {k: value for k, value in self.options.items() if k.startswith(SETTING_PREFIXES)}

    @property
    def scopes(self) -> tuple[str, ...]:
        """The values of `scope`. Without any, a workload is compiled whole, a script by model."""
        return self._values("scope")

    @property
    def skips(self) -> tuple[str, ...]:
        return self._values("skip")

    @property
    def compiles_optimizer(self) -> bool:
        return self.options.get("optimizer") is True

    @property
    def freezes(self) -> bool:
        return self.backend.dynamo == "inductor" and self.options.get("freezing") is True

    @property
    def is_frozen(self) -> bool:
        """Whether it is known to ignore changes to the weights. The check finds any other."""
        return self.freezes or self.backend.copies_weights

    @property
    def builds_kernels(self) -> bool:
        """Whether compiling may use several cores, as Inductor and a user's own backend can."""
        uses_inductor = self.backend.dynamo == "inductor" or self.name == AS_WRITTEN
        return uses_inductor or self.name not in CATALOGUE

    @property
    def cuda_graphs(self) -> bool:
        """Whether its compiler makes CUDA graphs of the regions that it compiles."""
        return bool(self.options.get("triton.cudagraphs", self.backend.cuda_graphs))

    @property
    def captures_step(self) -> bool:
        """Whether the whole step is captured as a CUDA graph, around any compiled code."""
        return GRAPH in self.options

    @property
    def can_capture_step(self) -> bool:
        """One CUDA graph cannot be captured inside another."""
        return self.name == EAGER or (self.backend.dynamo is not None and not self.cuda_graphs)

    @property
    def autotuning_options(self) -> list[str]:
        """The options that turn some autotuning on."""
        options = self.compiler_options.items()
        return [option for option, value in options if "tun" in option and value]

    @property
    def autotunes(self) -> bool:
        return self.backend.autotunes or bool(self.autotuning_options)

    def with_option(self, option: str, value: Value) -> "BackendSpec":
        return replace(self, options={**self.options, option: value})

    def without_option(self, option: str) -> "BackendSpec":
        kept = {name: value for name, value in self.options.items() if name != option}
        return replace(self, options=kept)

    def with_skip(self, module: str) -> "BackendSpec":
        """Leaves one more module uncompiled."""
        return self.with_option("skip", _SEPARATOR.join([*self.skips, module]))

    def require_known(self, torch_options: Collection[str]) -> None:
        """Raises for an option that torch lacks. Does nothing if torch gave no list of them."""
        if not torch_options:
            return
        of_inductor = self.compiler_options if self.backend.dynamo == "inductor" else {}
        for name in (*of_inductor, *self.torch_settings):
            if name not in torch_options:
                raise unknown_name("option", name, [*_COMMON_OPTIONS, *torch_options])

    def _values(self, option: str) -> tuple[str, ...]:
        values = str(self.options.get(option, "")).split(_SEPARATOR)
        return tuple(dict.fromkeys(filter(None, map(str.strip, values))))

    def _check(self) -> None:
        if self.options and self.name == AS_WRITTEN:
            raise UsageError(f"{AS_WRITTEN} keeps the code's own settings, so takes no options")
        if self.options.keys() - {GRAPH} and not self.backend.dynamo:
            but = f" but {GRAPH}={WHOLE_STEP}" if self.name == EAGER else ""
            raise UsageError(
                f"{self.name} does not go through torch.compile, so takes no options{but}"
            )
        if self.captures_step and self.options[GRAPH] != WHOLE_STEP:
            raise UsageError(f"{GRAPH} takes {WHOLE_STEP}, not {spell(self.options[GRAPH])!r}")
        if self.captures_step and not self.can_capture_step:
            raise UsageError(
                f"{GRAPH}={WHOLE_STEP} is for eager, or for a backend of torch.compile that makes "
                "no CUDA graphs of its own, such as inductor"
            )
        if not self.backend.takes_options and self.compiler_options:
            raise unknown_name(f"{self.name} option", min(self.compiler_options), _COMMON_OPTIONS)
        if ScopeName.WHOLE in self.scopes and len(self.scopes) > 1:
            raise UsageError("scope=whole compiles everything, so it takes no second scope")
        for name in (*DYNAMO_OPTIONS, "optimizer"):
            value = self.options.get(name, False)
            if not isinstance(value, bool):
                raise UsageError(f"{name} takes true or false, not {spell(value)!r}")
        if self.options.get("freezing_discard_parameters"):
            raise UsageError("freezing_discard_parameters would also discard eager's weights")
