"""A way to run the step, as a set of settings that can be changed one at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from compiletui.profiling.backends import AS_WRITTEN, EAGER, BackendSpec, ScopeName
from compiletui.workloads.parameters import Value, spell

COMPILER = "compiler"
SCOPE = "scope"
SKIP = "skip"
CUDA_GRAPHS = "cuda graphs"
AUTOTUNE = "autotune"
COMPILED_OPTIMIZER = "optimizer"
PARAMETER = "-p "
"""Begins the name of a setting that is a parameter. Other names are options of the backend."""
FUSED_OPTIMIZER = PARAMETER + "optimizer"
CHANNELS_LAST = PARAMETER + "channels_last"
MATMUL = PARAMETER + "matmul"
AUTOCAST = PARAMETER + "autocast"

Change = Mapping[str, Value]
"""New values for some settings. None puts a setting back to its default."""

_MODES = {
    (False, False): "inductor",
    (True, False): "reduce-overhead",
    (True, True): "max-autotune",
    (False, True): "max-autotune-no-cudagraphs",
}
"""Inductor's modes, by whether they use CUDA graphs and whether they autotune."""
_COMPLEXITY = {SCOPE: 0.5, COMPILED_OPTIMIZER: 1.5, AUTOTUNE: 2, MATMUL: 2, AUTOCAST: 3}
"""Any other setting counts as 1."""
_COMPILER_COMPLEXITY: dict[Value, float] = {EAGER: 0, AS_WRITTEN: 0.1, "inductor": 1.5}
_OPTIMIZER_TITLES = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
_TITLES = {
    CUDA_GRAPHS: "CUDA graphs",
    AUTOTUNE: "autotuned",
    COMPILED_OPTIMIZER: "compiled optimizer",
    CHANNELS_LAST: "channels_last",
    MATMUL: "TF32",
}


@dataclass(frozen=True)
class Candidate:
    """A backend with its options, and the parameters in which it differs from the user's own."""

    settings: frozenset[tuple[str, Value]] = frozenset({(COMPILER, EAGER)})

    @classmethod
    def of(cls, backend: str, params: Mapping[str, Value] | None = None) -> "Candidate":
        spec = BackendSpec.parse(backend)
        settings: dict[str, Value] = {COMPILER: spec.name, **spec.options}
        if spec.backend.dynamo == "inductor":
            settings |= {COMPILER: "inductor", "triton.cudagraphs": None}
            settings[CUDA_GRAPHS] = spec.cuda_graphs or None
            settings[AUTOTUNE] = spec.backend.autotunes or None
        changed = {PARAMETER + name: value for name, value in (params or {}).items()}
        return cls().changed(settings | changed)

    def __getitem__(self, name: str) -> Value:
        return self._by_name.get(name)

    def changed(self, change: Change) -> "Candidate":
        settings = self._by_name | dict(change)
        return Candidate(frozenset(item for item in settings.items() if item[1] is not None))

    def change_from(self, parent: "Candidate") -> Change:
        names = {name for name, _ in self.settings ^ parent.settings}
        return {name: self[name] for name in sorted(names)}

    @property
    def backend(self) -> str:
        """As it is written after `-b`."""
        name = str(self[COMPILER])
        if name == "inductor":
            name = _MODES[bool(self[CUDA_GRAPHS]), bool(self[AUTOTUNE])]
        others = (COMPILER, CUDA_GRAPHS, AUTOTUNE, PARAMETER)
        return str(BackendSpec(name, {k: v for k, v in self._ordered if not k.startswith(others)}))

    @property
    def params(self) -> dict[str, Value]:
        found = ((name, value) for name, value in self._ordered if name.startswith(PARAMETER))
        return {name.removeprefix(PARAMETER): value for name, value in found}

    @property
    def complexity(self) -> float:
        """Roughly how much the user must change, and how much can go wrong. It settles ties."""
        rest = sum(_COMPLEXITY.get(name, 1) for name, _ in self.settings if name != COMPILER)
        return _COMPILER_COMPLEXITY.get(self[COMPILER], 4) + rest

    @property
    def title(self) -> str:
        """Such as `blocks and loss, fused AdamW`."""
        compiler, scope = str(self[COMPILER]), str(self[SCOPE] or "whole model")
        words = [] if compiler == "inductor" else [compiler]
        if compiler == "inductor" or self[SCOPE]:
            words.append(scope.replace("-", " ") if scope in list(ScopeName) else scope)
        rest = (item for item in self._ordered if item[0] not in (COMPILER, SCOPE))
        return ", ".join([*words, *(_title(name, value) for name, value in rest)])

    @cached_property
    def _by_name(self) -> dict[str, Value]:
        return dict(self.settings)

    @property
    def _ordered(self) -> list[tuple[str, Value]]:
        def place(item: tuple[str, Value]) -> tuple[bool, bool, bool, str]:
            return item[0] != SCOPE, item[0] != SKIP, item[0].startswith(PARAMETER), item[0]

        return sorted(self.settings, key=place)


def _title(name: str, value: Value) -> str:
    if name == FUSED_OPTIMIZER:
        optimizer = str(value).removesuffix("-fused")
        return f"fused {_OPTIMIZER_TITLES.get(optimizer, optimizer)}"
    if name == AUTOCAST:
        return f"{value} autocast"
    if name == SKIP:
        return f"without {' and '.join(BackendSpec('', {SKIP: value}).skips)}"
    return _TITLES.get(name, f"{name.removeprefix(PARAMETER)}={spell(value)}")
