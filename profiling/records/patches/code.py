"""What a script's own code did in a few eager steps, from which edits to it are written.

It holds no text of the script's and no tensor's values: only places, classes, shapes and numbers.
"""

from dataclasses import dataclass, field
from enum import StrEnum

Number = bool | int | float


@dataclass(frozen=True)
class CodeSite:
    """An expression in one of the user's own files. Where it ends tells it from any other call."""

    file: str
    """Its whole path."""
    line: int
    end_line: int
    end_column: int
    """In bytes of UTF-8, as Python counts."""


class ValueKind(StrEnum):
    """What a variable held."""

    TENSOR = "tensor"
    MODULE = "module"
    OPTIMIZER = "optimizer"
    SCHEDULER = "scheduler"
    LOADER = "loader"
    NUMBER = "number"
    NONE = "none"
    DEVICE = "device"
    """A `torch.device`, or a string that names one."""
    SEQUENCE = "sequence"
    MAPPING = "mapping"
    OTHER = "other"


@dataclass(frozen=True)
class SeenValue:
    """An object, as far as an edit needs to know it."""

    kind: ValueKind
    classes: tuple[str, ...] = ()
    """Its class and that one's bases, each with its module."""
    identity: int = 0
    """The same for two names of one object."""
    number: Number | None = None
    shape: tuple[int, ...] = ()
    dtype: str = ""
    device: str = ""
    """The device's type, of a tensor or of a module's first weight."""
    requires_grad: bool = False
    items: dict[str, "SeenValue"] = field(default_factory=dict)
    """Of a short sequence, by position, or of a small mapping, by key."""
    varies: bool = False
    """Whether its number, or its shape or an item's, changed between the watched steps."""


@dataclass(frozen=True)
class SeenCall:
    """A call that the user's own code made, or a `for` that asked for its next item."""

    site: CodeSite
    callers: tuple[CodeSite, ...]
    """The user's own calls around it, the innermost first."""
    count: int
    """Over all the watched steps."""
    callee: str
    """Such as `torch.cuda.memory.empty_cache` or `Tensor.item`. Empty if it is our wrapper."""
    receiver: SeenValue | None = None
    """The method's object, the module that was called, or a function's first argument."""
    draws_in_python: bool = False
    """Whether it, or anything that it called, used the `random` module or NumPy's generator."""
    under_autocast: bool = False
    has_grad: bool = True
    draws_on_cpu: bool = False
    """Whether it, or anything that it called, used torch's CPU generator in a job on a GPU."""
    inputs: dict[str, SeenValue] = field(default_factory=dict)
    """The arguments of a module's first call there, by position or by keyword."""


@dataclass(frozen=True)
class SeenFunction:
    """One of the user's functions that ran, or was on the stack, during the watched steps."""

    file: str
    line: int
    """Its first, which is a decorator's if it has one. It is 0 for the top level of a file."""
    variables: dict[str, SeenValue]
    """Its locals, the globals that it names, and attributes of those such as `args.workers`."""
    entered_from: tuple[CodeSite, ...] = ()
    """Each of the user's own calls that was on the stack when it began to run."""


@dataclass(frozen=True)
class MadeObject:
    """A DataLoader, an optimizer or a DataParallel, and where it was made."""

    value: SeenValue
    sites: tuple[CodeSite, ...]
    """The user's own calls that led to it, the innermost first."""
    by_library: bool
    """Whether a library made it inside that call, as a Trainer does."""
    is_used: bool
    """Whether the watched steps read from it, stepped it or called it."""
    settings: dict[str, Number | None]
    """A DataParallel has `devices`. A loader has its arguments, `length`, `is_iterable`, `forks`,
    `has_set_epoch`, `holds_device_tensors` and, if it was read, `batch_bytes` and
    `gives_device_tensors`. An optimizer has its defaults and, if it was stepped, whether any
    weight had a `missing_gradient`, a `zero_gradient` or a `sparse_gradient`."""
    weights: tuple[SeenValue, ...] = ()
    """Of an optimizer: one of each dtype and device."""
    holds: tuple[str, ...] = ()
    """Of a loader: the classes, with their bases, of its data set, its `collate_fn` and all that
    those hold."""


@dataclass(frozen=True)
class HostRoom:
    """What the job leaves free on its machine."""

    cores: int = 1
    free_bytes: int = 0
    free_shared_bytes: int = 0
    process_bytes: int = 0
    """What the training process holds, with its workers."""
    worker_bytes: int = 0
    """What the largest of its workers holds."""
    gpu_peak_bytes: int = 0
    """The most that its tensors have taken on its GPU."""


@dataclass(frozen=True)
class CodeFacts:
    """As saved in the eager cell of a script's tuning."""

    steps: int
    files: dict[str, str]
    """The SHA-256 of each of the user's own files that was imported, by its whole path."""
    script: str | None
    """The file that runs as `__main__`, if it is one of those."""
    lines: dict[str, dict[str, int]]
    """By file and line number: how often the line began to run in the watched steps."""
    calls: tuple[SeenCall, ...]
    functions: tuple[SeenFunction, ...]
    made: tuple[MadeObject, ...]
    settings: dict[str, Number]
    """Torch's own: tf32, cudnn_benchmark, deterministic, anomaly and threads."""
    room: HostRoom = HostRoom()
    blocks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The classes of the blocks that a model repeats in one shape, by its identity or its
    Trainer's."""
