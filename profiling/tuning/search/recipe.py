"""A candidate as the search sees it: as settings that can be changed one at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from compiletui.profiling.backends import AS_WRITTEN, EAGER, GRAPH, BackendSpec, ScopeName
from compiletui.profiling.candidate import Candidate
from compiletui.workloads.parameters import Value, spell


@dataclass(frozen=True)
class ParameterSetting:
    """A setting that is one of the workload's parameters, as `-p` sets them."""

    name: str


Setting = str | ParameterSetting
"""A plain name is the compiler, or one of its options."""

COMPILER = "compiler"
SCOPE = "scope"
SKIP = "skip"
CUDA_GRAPHS = "cuda graphs"
STEP_GRAPH = GRAPH
EAGER_RANDOM = "fallback_random"
AUTOTUNE = "autotune"
COMPILED_OPTIMIZER = "optimizer"
FUSED_OPTIMIZER = ParameterSetting("optimizer")
CHANNELS_LAST = ParameterSetting("channels_last")
CUDNN_BENCHMARK = ParameterSetting("cudnn_benchmark")
MATMUL = ParameterSetting("matmul")
AUTOCAST = ParameterSetting("autocast")

Change = Mapping[Setting, Value]
"""New values for some settings. None puts a setting back to its default."""

_MODES = {
    (False, False): "inductor",
    (True, False): "reduce-overhead",
    (True, True): "max-autotune",
    (False, True): "max-autotune-no-cudagraphs",
}
"""Inductor's modes, by whether they use CUDA graphs and whether they autotune."""
_IN_BACKEND_NAME = (COMPILER, CUDA_GRAPHS, AUTOTUNE)
_COMPLEXITY: dict[Setting, float] = {
    SCOPE: 0.5,
    STEP_GRAPH: 1.25,
    COMPILED_OPTIMIZER: 1.5,
    AUTOTUNE: 2,
    MATMUL: 2,
    AUTOCAST: 3,
}
"""Any other setting counts as 1."""
_COMPILER_COMPLEXITY: dict[Value, float] = {EAGER: 0, AS_WRITTEN: 0.1, "inductor": 1.5}
_OPTIMIZER_TITLES: dict[Value, str] = {
    "sgd-fused": "fused SGD",
    "adam-fused": "fused Adam",
    "adamw-fused": "fused AdamW",
}
_SCOPE_TITLES: dict[str, str] = {
    ScopeName.MODEL: "modules only",
    ScopeName.BLOCKS_AND_LOSS: "blocks and loss",
}
_TITLES: dict[Setting, str] = {
    CUDA_GRAPHS: "CUDA graphs",
    STEP_GRAPH: "one CUDA graph",
    EAGER_RANDOM: "eager's random numbers",
    CUDNN_BENCHMARK: "cudnn.benchmark",
    AUTOTUNE: "autotuned",
    COMPILED_OPTIMIZER: "compiled optimizer",
    CHANNELS_LAST: "channels_last",
    MATMUL: "TF32",
}


class Recipe(Candidate):
    """A candidate that can be read and changed by its settings. It has no fields of its own.

    `of` and `changed` give each set of settings one spelling. For example,
    `inductor+triton.cudagraphs=true` becomes `reduce-overhead`.
    """

    @classmethod
    def of(cls, candidate: Candidate) -> "Recipe":
        return cls(candidate.backend, candidate.params, candidate.edits).changed({})

    def __getitem__(self, name: Setting) -> Value:
        return self.settings.get(name)

    @cached_property
    def settings(self) -> dict[Setting, Value]:
        settings: dict[Setting, Value] = {COMPILER: self.backend.name}
        settings.update(self.backend.options.items())
        if self.backend.backend.dynamo == "inductor":
            settings |= {COMPILER: "inductor", "triton.cudagraphs": None}
            settings[CUDA_GRAPHS] = self.backend.cuda_graphs or None
            settings[AUTOTUNE] = self.backend.backend.autotunes or None
        for name, value in self.params.items():
            settings[ParameterSetting(name)] = value
        return _in_order(settings)

    def changed(self, change: Change) -> "Recipe":
        """Either kind of CUDA graph takes the place of the other."""
        settings = _in_order({**self.settings, **change})
        if settings.get(CUDA_GRAPHS) and settings.get(STEP_GRAPH):
            del settings[CUDA_GRAPHS if change.get(STEP_GRAPH) else STEP_GRAPH]
        compiler = str(settings[COMPILER])
        if compiler == "inductor":
            compiler = _MODES[bool(settings.get(CUDA_GRAPHS)), bool(settings.get(AUTOTUNE))]
        options, params = {}, {}
        for setting, value in settings.items():
            if isinstance(setting, ParameterSetting):
                params[setting.name] = value
            elif setting not in _IN_BACKEND_NAME:
                options[setting] = value
        return Recipe(BackendSpec(compiler, options), params, self.edits)

    def change_from(self, parent: "Recipe") -> Change:
        names = {name for name, _ in self.settings.items() ^ parent.settings.items()}
        return {name: self[name] for name in sorted(names, key=_place)}

    @property
    def complexity(self) -> float:
        """Roughly how much the user must change, and how much can go wrong. It settles ties."""
        rest = sum(_COMPLEXITY.get(name, 1) for name in self.settings if name != COMPILER)
        return _COMPILER_COMPLEXITY.get(self[COMPILER], 4) + rest

    @property
    def title(self) -> str:
        """Such as `blocks and loss, fused AdamW`."""
        compiler, scope = str(self[COMPILER]), str(self[SCOPE] or "whole model")
        words = [] if compiler == "inductor" else [compiler]
        if compiler == "inductor" or self[SCOPE]:
            words.append(_SCOPE_TITLES.get(scope, scope))
        rest = (item for item in self.settings.items() if item[0] not in (COMPILER, SCOPE))
        return ", ".join([*words, *(_title(name, value) for name, value in rest)])


def _in_order(settings: Change) -> dict[Setting, Value]:
    """Leaves out the settings that are at their default."""
    names = sorted(settings, key=_place)
    return {name: settings[name] for name in names if settings[name] is not None}


def _place(setting: Setting) -> tuple[bool, bool, bool, str]:
    """The scope comes first, then what is skipped, the other options and the parameters."""
    return (
        setting != SCOPE,
        setting != SKIP,
        isinstance(setting, ParameterSetting),
        _name_of(setting),
    )


def _name_of(setting: Setting) -> str:
    return setting.name if isinstance(setting, ParameterSetting) else setting


def _title(name: Setting, value: Value) -> str:
    if name == FUSED_OPTIMIZER and value in _OPTIMIZER_TITLES:
        return _OPTIMIZER_TITLES[value]
    if name == AUTOCAST:
        return f"{value} autocast"
    if name == SKIP:
        return f"without {' and '.join(BackendSpec('', {SKIP: value}).skips)}"
    return _TITLES.get(name, f"{_name_of(name)}={spell(value)}")
