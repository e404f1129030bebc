"""Naming each piece of a model's work by its kind: RMSNorm, attention, MLP, the loss.

Kernel names cannot tell this. Eager runs an RMSNorm as eight generic pointwise and reduction
kernels, and only the class of the module around them says what they are for.
"""

import re
from collections import Counter, defaultdict
from pathlib import PurePosixPath

import pandas as pd

from compiletui.profiling.analysis.attribution.model import Attribution, WorkKey
from compiletui.profiling.analysis.folding import enclosing_paths
from compiletui.profiling.analysis.kernels.families import Family, classify
from compiletui.profiling.records.labels import Phase, SourceLocation

OPTIMIZER = "optimizer"
LOSS = "loss"
AROUND_ATTENTION = "around attention"
LIBRARY_KINDS = {
    Family.MATMUL: "matmul",
    Family.CONVOLUTION: "convolution",
    Family.ATTENTION: "attention",
}


def _patterns(kinds: dict[str, str]) -> dict[str, re.Pattern[str]]:
    return {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in kinds.items()}


# These match a module's class or an operator. In each table the first match wins.
_LOSS = re.compile(r"loss(?![a-z])|cross_?entropy|criterion|kl_div", re.IGNORECASE)
_SPECIFIC = _patterns(
    {
        "RMSNorm": r"rms_?norm|T5LayerNorm",
        "LayerNorm": r"layer_?norm",
        "BatchNorm": r"batch_?norm",
        "GroupNorm": r"group_?norm",
        "norm": r"instance_?norm|(?-i:Norm)(\dd)?$",
        AROUND_ATTENTION: r"rotary|(?-i:RoPE|Rope)",
        "embedding": r"^embedding(_?bag|_\w*backward)?$",
        "dropout": r"dropout|droppath",
        "pooling": r"pool(\dd|ing|_|$)",
    }
)
# These match the class of the module or of the nearest one around it.
_BLOCKS = _patterns(
    {
        AROUND_ATTENTION: r"attention|attn",
        "mixture of experts": r"(?-i:Mo[Ee])(Block|Layer|$)|experts?$|router",
        "MLP": r"mlp$|feed_?forward|ffn|swiglu",
    }
)
_ACTIVATION = re.compile(
    r"^(\w*(re|ge|si|e)lu6?(activation)?|mish|hardswish|sigmoid|tanh)$", re.IGNORECASE
)


class WorkKinds:
    """Gives each key a kind, from the modules and operators that eager ran for it."""

    def __init__(self, *eager: Attribution) -> None:
        self._classes: dict[str, str] = {}
        self._operators: dict[SourceLocation, Counter[str]] = defaultdict(Counter)
        self._families: dict[SourceLocation, Counter[str]] = defaultdict(Counter)
        self._known: dict[WorkKey, str] = {}
        for attribution in eager:
            self._classes |= attribution.labelled.labels.classes
            self._add_times(attribution)

    def of(self, key: WorkKey) -> str:
        if key not in self._known:
            self._known[key] = self._kind(key)
        return self._known[key]

    def _add_times(self, eager: Attribution) -> None:
        work = pd.DataFrame({"unit": eager.unit, "family": classify(eager.trace)})
        times = eager.trace.timed["dur_ns"].groupby([work["unit"], work["family"]], observed=True)
        for index, family, total in times.sum().reset_index().itertuples(index=False):
            unit = eager.units[index]
            if unit.keys and not unit.library:
                self._operators[unit.keys[0].location][unit.name] += total
                self._families[unit.keys[0].location][family] += total

    def _kind(self, key: WorkKey) -> str:
        if key.phase is Phase.OPTIMIZER:
            return OPTIMIZER
        if key.library:
            return LIBRARY_KINDS[key.library]
        location = key.location
        classes, operators = self._classes_around(location.module), self._operators[location]
        file = PurePosixPath(location.file or "").stem
        if any(map(_LOSS.search, (classes[0], file, *operators))):
            return LOSS
        slowest = "".join(name for name, _ in operators.most_common(1))
        for name in (classes[0], slowest):
            if kind := _first(_SPECIFIC, name):
                return kind
        for name in classes:
            if kind := _first(_BLOCKS, name):
                return kind
        if _ACTIVATION.match(classes[0]):
            return "activation"
        families = self._families[location].most_common(1)
        return families[0][0] if families else Family.OTHER.value

    def _classes_around(self, module: str) -> list[str]:
        """The classes of a module and of those that hold it, innermost first."""
        return [self._classes.get(path, "") for path in reversed(enclosing_paths(module))]


def _first(patterns: dict[str, re.Pattern[str]], name: str) -> str | None:
    return next((kind for kind, pattern in patterns.items() if pattern.search(name)), None)
