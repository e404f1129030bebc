"""Why a function that an earlier run compiled was compiled again."""

from collections.abc import Iterator

from compiletui.nouns import counted
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.records.compile_time.caches import CacheMiss, MissCause

SAVE_CACHE = 'open("compiled.bin", "wb").write(torch.compiler.save_cache_artifacts()[0])'
LOAD_CACHE = 'torch.compiler.load_cache_artifacts(open("compiled.bin", "rb").read())'
CARRY_CACHE = (
    "Keep TORCHINDUCTOR_CACHE_DIR on a disk that lasts. To carry the cache to a like machine, "
    f"run `{SAVE_CACHE}` after the first steps here, and `{LOAD_CACHE}` before the first there."
)
_MOST_NAMES = 3
_ONCE = "That costs one compile. The next run loads it, if nothing else changes."
_ONLY_HERE = "Only compiletui's cache keys hold this, so your own runs are not affected."

_WORDING = {
    MissCause.TORCH: (
        "torch's version differs",
        "Each build of torch has its own cache entries. Pin the version.",
    ),
    MissCause.MACHINE: (
        "the GPU, or the version of CUDA or Triton, differs",
        "Each kind of machine needs its own cache entries.",
    ),
    MissCause.PACKAGES: ("a package was installed, upgraded or removed", _ONLY_HERE),
    MissCause.SETTINGS: (
        "a setting differs",
        "Each setting is a part of the cache's key. Keep it the same from run to run.",
    ),
    MissCause.OPERATORS: ("its code runs other operators", _ONCE),
    MissCause.SHAPES: (
        "the shape of an input or a weight differs",
        "If a size varies from run to run, compile for any size with dynamic=True or mark_dynamic.",
    ),
    MissCause.DTYPES: ("the dtype of an input or a weight differs", _ONCE),
    MissCause.LAYOUTS: ("a tensor's strides, device or requires_grad differ", _ONCE),
    MissCause.CONSTANTS: (
        "a constant, an argument or a name in its code differs",
        "If a Python number varies from run to run, pass it as a tensor.",
    ),
    MissCause.LINES: (
        "its lines, its modules' names or a file with a custom operator changed, or only one of "
        "the runs was profiled",
        _ONLY_HERE,
    ),
    MissCause.OTHER_FOLDER: ("the cache is in another folder", CARRY_CACHE),
    MissCause.EMPTIED: ("its entry was removed from the cache's folder", CARRY_CACHE),
    MissCause.SIZE_RANGE: (
        "its sizes are outside the range that the cached graph is valid for",
        _ONCE,
    ),
    MissCause.CACHES_OFF: (
        "PyTorch's caches are turned off",
        "Look for force_disable_caches, fx_graph_cache and enable_autograd_cache in the code, "
        "and for their TORCHINDUCTOR_ variables.",
    ),
    MissCause.CUSTOM_PASS: (
        "PyTorch caches no graph while a custom pass has no identity",
        "Make the pass a torch._inductor.custom_graph_pass.CustomGraphPass with a uuid().",
    ),
    MissCause.UNCACHEABLE_OPERATOR: (
        "PyTorch cannot cache one of its operators",
        "Make that call a torch.library.custom_op, or keep it out of the compiled code.",
    ),
    MissCause.FREEZING: (
        "PyTorch does not cache a frozen graph whole",
        "Drop freezing, if the compile time matters more than its gain.",
    ),
    MissCause.CHANGED_COMPILER: (
        "one of your files may change what Inductor does; the log names it",
        _ONLY_HERE,
    ),
    MissCause.OTHER_BYPASS: (
        "PyTorch bypassed its caches",
        "TORCH_LOGS=+torch._functorch._aot_autograd.autograd_cache prints its reason.",
    ),
    MissCause.UNKNOWN: (
        "its key differs, in a part that is unknown",
        "TORCH_LOGS=+torch._functorch._aot_autograd.autograd_cache prints every part of it.",
    ),
}
"""Each cause in words, and its advice."""


def cache_miss(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each cause, however many graphs it struck."""
    compilation = evidence.profile.compilation
    if compilation is None:
        return
    by_cause: dict[MissCause, list[CacheMiss]] = {}
    for miss in compilation.cache_misses:
        by_cause.setdefault(miss.cause, []).append(miss)
    for cause, misses in by_cause.items():
        reason, advice = _WORDING[cause]
        first, subject = misses[0], misses[0].function
        if misses[1:]:
            subject += f", like {counted(len(misses) - 1, 'other graph')},"
        message = (
            f"An earlier run compiled {first.function} too, but {reason}{_names(misses)}. "
            f"So {subject} did not come from the cache."
        )
        yield Finding("cache-miss", message, None, advice, first.location)


def _names(misses: list[CacheMiss]) -> str:
    names = list(dict.fromkeys(name for miss in misses for name in miss.names))
    if not names:
        return ""
    listed = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        listed += f" and {len(names) - _MOST_NAMES} more"
    return f": {listed}"
