"""What the compiler did in a cell: its graphs, graph breaks and recompiles, and their time."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compile_time.caches import CacheMiss
from compiletui.profiling.records.compile_time.work import RepeatedCode
from compiletui.profiling.records.labels import SourceLocation
from compiletui.workloads.parameters import Value


class EventKind(StrEnum):
    """The kinds of compile event. `SKIP` means that CUDA graphs were skipped."""

    GRAPH = "graph"
    BREAK = "break"
    RECOMPILE = "recompile"
    SKIP = "skip"
    PARTITION = "partition"
    """An operator that cannot be in a CUDA graph, so that Inductor split the graph around it."""


@dataclass(frozen=True)
class StackFrame:
    """A line of a function. The user's files have whole paths; a library's begin at its name."""

    file: str
    line: int
    function: str
    """With its class, as in `Net.forward`."""
    own: bool = False
    """Whether the file is the user's own, and so can be edited."""

    @property
    def location(self) -> SourceLocation:
        return SourceLocation("", self.file, self.line)


@dataclass(frozen=True)
class UncompiledCode:
    """A function that Dynamo gave up on, or the rest of one."""

    file: str
    function: str
    first_line: int
    last_line: int
    is_whole: bool = True

    def holds(self, location: SourceLocation) -> bool:
        is_in_file = location.file == self.file
        return is_in_file and self.first_line <= (location.line or 0) <= self.last_line


@dataclass(frozen=True)
class CompileEvent:
    """One compiled graph, graph break, recompile or skip, with its reason and source line."""

    kind: EventKind
    reason: FreeText
    file: str | None = None
    line: int | None = None
    region: str | None = None
    """Dynamo's compile id, as in the trace's `Torch-Compiled Region: 0/0`."""
    seconds: float | None = None
    nodes: int | None = None
    gave_up: bool = False
    """Whether Dynamo runs this frame eagerly from now on, as it does at the recompile limit."""
    cause: CompileCause | None = None
    """Every break and recompile has one."""
    stack: tuple[StackFrame, ...] = ()
    """From the user's outermost call down to where it happened, which may be inside torch."""
    hint: FreeText = ""
    """PyTorch's own advice."""
    changed: FreeText = ""
    """What a recompile's guard tests, as the compiled function names it, such as `self.calls`."""
    limit: int | None = None
    """The recompile limit, if this event hit it."""
    uncompiled: tuple[UncompiledCode, ...] = ()
    """What runs in eager because of this event. Past the limit, that is only for new cases."""
    hidden: bool = False
    """Whether Dynamo will meet it only once another break is mended. It costs nothing yet."""

    @property
    def hit_limit(self) -> bool:
        return self.kind is EventKind.RECOMPILE and self.gave_up

    @property
    def own_frame(self) -> StackFrame | None:
        """The last line of the user's own on the way to it."""
        return next((frame for frame in reversed(self.stack) if frame.own), None)

    @property
    def location(self) -> SourceLocation:
        return SourceLocation("", self.file, self.line)


@dataclass(frozen=True)
class ModuleGroup:
    """Modules of one class that a backend compiled, or skipped, one by one."""

    root: str
    """The name of the outermost module that holds them, or "" for the model itself."""
    class_name: str
    paths: tuple[str, ...]
    """Their paths inside that root."""
    whole_class: bool = False
    """Whether they are all the modules of this class in that root."""
    built_in: bool = False
    """Whether their `forward` is torch's own, for which `Module.compile` may compile nothing."""
    copies_compiled_call: bool = False
    """Whether their class has its own way to be copied, which keeps what `Module.compile` adds."""

    def full_path(self, path: str) -> str:
        """One of `paths` with the root's name in front, as in a `SourceLocation`."""
        return f"{self.root}.{path}".strip(".")

    @cached_property
    def full_paths(self) -> frozenset[str]:
        return frozenset(map(self.full_path, self.paths))


@dataclass(frozen=True)
class FunctionPlace:
    """A function that a backend compiled by itself, and the name through which it is called."""

    name: str
    imported: str | None = None
    """The Python module that has the attribute, if one does."""
    root: str | None = None
    """With `path`, the `nn.Module` that has the attribute, if one does."""
    path: str = ""
    owner_class: str | None = None
    """The class of any other object that has the attribute."""


@dataclass(frozen=True)
class Scope:
    """The parts of the user's code that a backend's `scope` and `skip` options matched."""

    modules: tuple[ModuleGroup, ...] = ()
    skipped: tuple[ModuleGroup, ...] = ()
    functions: tuple[FunctionPlace, ...] = ()
    calls_model: bool = False
    """Whether the step is just a call of the model, with none of the user's code around it."""


@dataclass(frozen=True)
class Variables:
    """How a script's own code reaches its objects, such as `encoder` or `self.nets["actor"]`."""

    roots: dict[str, str] = field(default_factory=dict)
    """By the name of each outermost module that was found, which is "" for the model itself."""
    optimizers: tuple[str, ...] = ()
    function: str | None = None
    """The function in which these names hold, unless it is the top level of a file."""
    has_torch: bool = False
    """Whether the name `torch` holds there too."""


@dataclass(frozen=True)
class BypassedCompile:
    """A script's call that compiled a module, which then ran only by other ways."""

    file: str
    line: int
    in_place: bool
    """Whether it is `module.compile()`, and not `torch.compile(module)`."""

    @property
    def location(self) -> SourceLocation:
        return SourceLocation("", self.file, self.line)


@dataclass(frozen=True)
class Compilation:
    """How long a cell took to compile, and what the compiler reported meanwhile."""

    first_call_s: float
    compile_s: float | None = None
    """The time of the first call plus any later warm-up call that compiled. None for eager."""
    graph_nodes: int | None = None
    dynamo: bool = False
    """Whether the backend uses Dynamo. Other backends have no graph breaks to count."""
    events: tuple[CompileEvent, ...] = ()
    phases_s: dict[str, float] = field(default_factory=dict)
    """The time of each compile phase. Phases do not overlap, and are all part of `compile_s`."""
    cache: str | None = None
    """`cold` if the kernel cache started empty, or `shared` if earlier runs may have filled it."""
    cached_graphs: int = 0
    """How many graphs were loaded from PyTorch's caches, which makes `compile_s` a warm one."""
    cache_misses: tuple[CacheMiss, ...] = ()
    repeated_code: tuple[RepeatedCode, ...] = ()
    alone: bool = True
    """False when other cells compiled at the same time, which lengthens `compile_s`."""
    tf32_matmul: bool | None = None
    tf32_convolution: bool | None = None
    scope: Scope | None = None
    added_options: dict[str, Value] = field(default_factory=dict)
    """Options that the compiler got although the user did not give them."""
    own_compiles: tuple[str, ...] = ()
    """Where the user's code calls `torch.compile` itself, each as `FILE:LINE`."""
    bypassed_compiles: tuple[BypassedCompile, ...] = ()
    has_loss: bool = True
    """False if the step returns no loss, so that backward starts from random gradients."""
    variables: Variables = field(default_factory=Variables)
