"""Following the buffers of Inductor's generated code, which are reused without the allocator.

    buf0 = empty_strided_cuda((64, 512), (512, 1), torch.float32)
    extern_kernels.mm(x, up_weight, out=buf0)
    ...
    buf7 = reinterpret_tensor(buf0, (512, 64), (64, 1), 0); del buf0  # reuse
    extern_kernels.mm(buf6, down_weight, out=buf7)

The allocator reports one block here, before the first call. It holds the first matmul's result
until the second call, and the second's from then on. So the lines before each call site are read,
and the names that they allocate are paired, in order, with the blocks that were allocated there.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from compiletui.profiling.analysis.kernels.generated import GeneratedCode
from compiletui.profiling.analysis.memory.blocks import MemoryBlock
from compiletui.profiling.records.labels import Labels, Site

_ALLOCATION = re.compile(r"(\w+) = empty_strided\w*\((?!\([^)]*\b0\b)")
"""An empty buffer never reaches the allocator."""
_REUSE = re.compile(r"(\w+) = (?:reinterpret_tensor\()?(\w+)\b.*# reuse")
_RESULT = re.compile(r"assert_(?:size_stride|tensor_metadata)\((buf\d+), \(([^)]*)\)")
"""The check on a tensor that a library call has allocated and returned."""


def writers(
    blocks: Sequence[MemoryBlock], event_marks: Sequence[int], labels: Labels, code: GeneratedCode
) -> dict[MemoryBlock, list[int]]:
    """For each block that compiled code uses, the marks of the call sites that fill it anew."""
    allocated_in = defaultdict(list)
    for block in blocks:
        if not block.is_older_than_step:
            allocated_in[event_marks[block.allocated_at]].append(block)
    site_lines = {(site.graph, site.line) for site in labels.sites}
    found: dict[MemoryBlock, list[int]] = defaultdict(list)
    call = _GraphCall()
    for number, mark in enumerate(labels.marks):
        if mark.graph_call != call.number:
            call = _GraphCall(mark.graph_call)
        if mark.graph_call is None:
            continue
        if mark.site is None:
            call.waiting += allocated_in[number]
            continue
        filled = allocated_in[number]
        if mark.site != labels.marks[number - 1].site:
            lines = list(_lines_before(labels.sites[mark.site], site_lines, code))[::-1]
            filled = [*call.reach_site(lines), *filled]
        call.results += [b for b in allocated_in[number] if _outlives(b, number, event_marks)]
        for block in dict.fromkeys(filled):
            found[block].append(number)
    return dict(found)


class _GraphCall:
    """The block behind each variable, during one call of a compiled graph."""

    def __init__(self, number: int | None = None) -> None:
        self.number = number
        self.waiting: list[MemoryBlock] = []
        """Allocated since the last call site."""
        self.results: list[MemoryBlock] = []
        """Allocated and returned by the last call site."""
        self._variables: dict[str, MemoryBlock] = {}

    def reach_site(self, lines: list[str]) -> list[MemoryBlock]:
        """Follows the lines since the last call site. Returns the blocks that the next fills."""
        names = [found[1] for line in lines if (found := _ALLOCATION.match(line))]
        # From the end, since other work such as aligning an input can allocate before them.
        self._variables.update(zip(reversed(names), reversed(self.waiting), strict=False))
        filled = self.waiting
        for line in lines:
            result, reuse = _RESULT.match(line), _REUSE.match(line)
            if result:
                self._name_result(*result.groups())
            elif reuse and reuse[2] in self._variables:
                new_name, old_name = reuse.groups()
                self._variables[new_name] = self._variables.pop(old_name)
                filled.append(self._variables[new_name])
        self.waiting, self.results = [], []
        return filled

    def _name_result(self, name: str, shape: str) -> None:
        """It is the smallest block that it fits in or, if its shape is dynamic, the largest."""
        sizes = shape.replace(",", " ").split()
        largest = max((block.size for block in self.results), default=0)
        least = math.prod(map(int, sizes)) if all(map(str.isdigit, sizes)) else largest
        fitting = [block for block in self.results if block.size >= least]
        if fitting and name not in self._variables:
            self._variables[name] = min(fitting, key=lambda block: block.size)
            self.results.remove(self._variables[name])


def _lines_before(
    site: Site, site_lines: set[tuple[str, int]], code: GeneratedCode
) -> Iterator[str]:
    """Backwards, as far as the previous call site or the start of the function."""
    for number in range(site.line - 1, 0, -1):
        line = code.line(site.graph, number)
        if (site.graph, number) in site_lines or line.startswith("def "):
            return
        yield line


def _outlives(block: MemoryBlock, mark: int, event_marks: Sequence[int]) -> bool:
    return block.freed_at >= len(event_marks) or event_marks[int(block.freed_at)] > mark
