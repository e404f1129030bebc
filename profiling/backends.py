"""The backends by name. `capture.compilers` knows how to apply them."""

from dataclasses import dataclass, field

from compiletui.errors import UsageError
from compiletui.workloads.parameters import Value, literal, spell

EAGER = "eager"
DEFAULT = ("inductor",)


@dataclass(frozen=True)
class Backend:
    name: str
    description: str
    dynamo: str | None = None
    """The `backend` argument of `torch.compile`, for those that go through it."""
    mode: str | None = None
    """The `mode` argument of `torch.compile`."""
    cuda_graphs: bool = False
    autotunes: bool = False
    """Whether it times kernels while it compiles, and so needs the device to itself."""


CATALOGUE = {
    backend.name: backend
    for backend in (
        Backend(EAGER, "No compiler at all: the baseline"),
        Backend("inductor", "torch.compile as it comes: fused Triton or C++ kernels", "inductor"),
        Backend(
            "reduce-overhead",
            "Inductor, replayed as CUDA graphs",
            "inductor",
            mode="reduce-overhead",
            cuda_graphs=True,
        ),
        Backend(
            "max-autotune",
            "Inductor with autotuned matrix products and convolutions, and CUDA graphs",
            "inductor",
            mode="max-autotune",
            cuda_graphs=True,
            autotunes=True,
        ),
        Backend("aot_eager", "Dynamo and AOTAutograd, running ATen's own kernels", "aot_eager"),
        Backend(
            "cudagraphs",
            "ATen's own kernels, replayed as CUDA graphs",
            "cudagraphs",
            cuda_graphs=True,
        ),
    )
}


@dataclass(frozen=True)
class Choice:
    """A backend with its options, as in `inductor+freezing=true`."""

    name: str
    options: dict[str, Value] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Choice":
        name, *settings = (part.strip() for part in text.split("+"))
        options = {}
        for setting in settings:
            option, equals, value = setting.partition("=")
            if not (option and equals and value):
                raise UsageError(f"backend options are written NAME+OPTION=VALUE, not {text!r}")
            options[option] = literal(value)
        if name == EAGER and options:
            raise UsageError("eager is no compiler at all, so it takes no options")
        return cls(name, options)

    def __str__(self) -> str:
        return "+".join([self.name, *(f"{k}={spell(v)}" for k, v in self.options.items())])

    @property
    def backend(self) -> Backend:
        """A name that the catalogue lacks is taken to be registered with Dynamo."""
        return CATALOGUE.get(self.name) or Backend(self.name, "Registered with Dynamo", self.name)

    @property
    def cuda_graphs(self) -> bool:
        return bool(self.options.get("triton.cudagraphs", self.backend.cuda_graphs))

    @property
    def autotunes(self) -> bool:
        tuning = (value for option, value in self.options.items() if "tun" in option)
        return self.backend.autotunes or any(tuning)
