"""What a running cell is compiling, in words. It leaves pandas out, as others are being timed."""

from pathlib import PurePath

from compiletui.profiling.records.state import CompiledFunction, CompileProgress, Recompiling


def current_work(progress: CompileProgress, now: float) -> str | None:
    """As in `compiling Net.forward (train.py:31), graph 0/1, for 12 s; 40 s in all`."""
    function = progress.current
    if function is None:
        return None
    graph = "backward graph" if function.is_backward else "graph"
    own_s, total_s = f"{max(now - progress.started, 0):.0f} s", f"{progress.total_s(now):.0f} s"
    said = f"compiling {_title(function)}, {graph} {function.region}, for {own_s}"
    return said if own_s == total_s else f"{said}; {total_s} in all"


def recompile_warning(recompiling: Recompiling) -> str:
    title = _title(recompiling.function)
    said = f"{title} keeps recompiling: {recompiling.compiles} compiles so far"
    if recompiling.cause is None:
        return said
    return f"{said}. The guard that failed: {recompiling.cause}"


def _title(function: CompiledFunction) -> str:
    file, line = function.location.file, function.location.line
    return f"{function.name} ({PurePath(file).name}:{line})" if file else function.name
