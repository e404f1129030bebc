"""Which cells may start now, given the cores and the GPU memory that the running ones take.

How much memory a workload needs is only known once it has run. So its first cell goes ahead, and
the others follow when that one has built it, run it in eager and reported. If that took 30 GB of an
80 GB card, one more cell starts, and the third waits until one of those has ended.

If the workload has run before, that run's figure stands in meanwhile, so its cells start together.
"""

from collections.abc import Mapping, Sequence

from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.records.plan import CellKey, CellPlan
from compiletui.profiling.records.state import GpuMemory

_CONTEXT_BYTES = 2**30
"""A process's CUDA context and libraries, which torch's allocator does not count."""
_MARGIN = 1.1
_WITH_CUDA_GRAPHS = 2
"""A CUDA graph keeps a pool of its own, beside the memory of the eager steps."""
_BESIDE_UNKNOWN = 1 / 4
"""The most of the GPU that may be spoken for when a workload of unknown size starts."""


class CellQueue:
    """The cells that are waiting to start."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._together: list[CellPlan] = []
        self._solo: list[CellPlan] = []
        self._running_solo: CellPlan | None = None
        self._bytes: dict[CellKey, float] = {}
        """The most that any cell of a workload has reserved, leaving out CUDA graphs."""
        self._expected_bytes: Mapping[CellKey, float] = {}
        self._capacity = 0

    @property
    def cells(self) -> list[CellPlan]:
        return [*self._together, *self._solo]

    @property
    def companions(self) -> list[CellPlan]:
        """The cells that may yet start beside the running ones."""
        return self._together

    @property
    def measured_bytes(self) -> Mapping[CellKey, float]:
        """For each workload that has reported, by the key of its eager cell."""
        return self._bytes

    def add(self, cell: CellPlan) -> None:
        choice = BackendSpec.parse(cell.backend)
        # Autotuning takes minutes and needs the device to itself. It goes last, to delay no other.
        autotunes = choice.autotunes and not dispatch.missing_packages(choice)
        (self._solo if autotunes else self._together).append(cell)

    def retry_alone(self, cell: CellPlan) -> None:
        self._solo.insert(0, cell)

    def expect(self, earlier_bytes: Mapping[CellKey, float], free_bytes: int) -> None:
        """Takes an earlier run's `measured_bytes` as true until this run has its own."""
        self._expected_bytes, self._capacity = earlier_bytes, free_bytes

    def learn(self, cell: CellPlan, memory: GpuMemory | None) -> None:
        if not memory:
            return
        workload = cell.key.on(EAGER)
        if workload in self._bytes:
            without_graphs = memory.reserved_bytes / _graph_factor(cell)
            self._bytes[workload] = max(self._bytes[workload], without_graphs)
        else:
            # The first report comes before anything is compiled, or else from an earlier run.
            self._bytes[workload] = memory.reserved_bytes
        self._capacity = max(self._capacity, memory.available_bytes + _CONTEXT_BYTES)

    def take(self, running: Sequence[CellPlan]) -> list[CellPlan]:
        """Removes and returns the cells that may start beside `running`."""
        if self._running_solo in running:
            return []
        self._running_solo = None
        if not running and not self._together and self._solo:
            self._running_solo = self._solo.pop(0)
            return [self._running_solo]
        cells = list(running)
        while len(cells) < self._jobs and (cell := self._next(cells)):
            self._together.remove(cell)
            cells.append(cell)
        return cells[len(running) :]

    def _next(self, running: Sequence[CellPlan]) -> CellPlan | None:
        needs = [self._need(other) for other in running]
        if None in needs:
            return None
        taken = sum(filter(None, needs))
        fitting = [cell for cell in self._together if self._fits(cell, taken)]
        if not fitting:
            return None
        first = fitting[0]
        if first.is_control and self._goes_ahead(first, running):
            # The cell that goes ahead should be one that gives a speed-up.
            for cell in fitting:
                if not cell.is_control and cell.key.on(EAGER) == first.key:
                    return cell
        return first

    def _goes_ahead(self, cell: CellPlan, running: Sequence[CellPlan]) -> bool:
        """Whether it would be the first of its workload on the GPU."""
        begun = {*self._bytes, *(other.key.on(EAGER) for other in running)}
        return cell.device != "cpu" and cell.key.on(EAGER) not in begun

    def _fits(self, cell: CellPlan, taken: float) -> bool:
        own = self._need(cell)
        if own is None:
            return taken <= self._capacity * _BESIDE_UNKNOWN
        return not taken or taken + own <= self._capacity

    def _need(self, cell: CellPlan) -> float | None:
        """The GPU memory to set aside for a cell, or None if its workload has yet to run."""
        if cell.device == "cpu":
            return 0
        workload = cell.key.on(EAGER)
        measured = self._bytes.get(workload, self._expected_bytes.get(workload))
        if measured is None:
            return None
        return measured * _graph_factor(cell) * _MARGIN + _CONTEXT_BYTES


def _graph_factor(cell: CellPlan) -> int:
    choice = BackendSpec.parse(cell.backend)
    return _WITH_CUDA_GRAPHS if choice.cuda_graphs or choice.captures_step else 1
