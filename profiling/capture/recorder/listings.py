"""A Triton kernel's IR, PTX and SASS, with its source lines in place of the debug information.

All three name a file and a line for each instruction. Wherever that line changes, a comment quotes
it, as `nvcc --source-in-ptx` does:

    .loc 1 23 30                        // >> tmp0 = tl.load(in_ptr0 + x0, xmask)
    ld.global.b32 { %r1 }, [ %rd1 ];    ld.global.b32 { %r1 }, [ %rd1 ];
"""

import linecache
import re
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compiletui import machine
from compiletui.profiling.capture.hooks.kernels import triton
from compiletui.profiling.records import codec
from compiletui.profiling.records.jobs.kernels import SOURCE_MARK, TritonKernel, TritonKernels

_MOST_LINES = 5000
_MOST_BYTES = 32 * 2**20
"""Of a cell's listings together, before they are compressed."""
_BUDGET_S = 5.0
"""For disassembling all of a cell's kernels. Reading the other forms takes no time to speak of."""
_MOST_THREADS = 16

_IR_PLACE = re.compile(r'"([^"]+)":(\d+):\d+')
_IR_ALIAS = re.compile(r"^(#loc\d*) = (.*)$", re.MULTILINE)
_IR_LOCATION = re.compile(r' loc\((?:[^()"]|"[^"]*"|\((?:[^()"]|"[^"]*")*\))*\)')
_PTX_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_PTX_PLACE = re.compile(
    r"\s*\.loc\s+(\d+)\s+(\d+)(?:.*inlined_at (?P<caller_file>\d+) (?P<caller_line>\d+))?"
)
_PTX_NOISE = re.compile(r"\s*(//.*|\$L__(tmp|func_)\w+:|\.file\s.*)?")
_SASS_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_SASS_CODE = re.compile(r"\s*/\*[0-9a-f]{4,}\*/|\.L_\w+:")
_MEMORY_INSTRUCTIONS = {"ld.global": "LDG", "st.global": "STG", "atom.global": "ATOMG"}
_UNKNOWN = ("", 0)

_Place = tuple[str, int] | None


def of_kernels(found: Mapping[tuple[str, str], triton.TunedKernel]) -> TritonKernels:
    """`found` is by graph and name. Past the limits, kernels get no SASS or no listings."""
    deadline, room = time.monotonic() + _BUDGET_S, _MOST_BYTES
    kernels = []
    with ThreadPoolExecutor(min(machine.usable_cores(), _MOST_THREADS)) as pool:
        read = pool.map(lambda kernel: _read(kernel.folder, deadline), found.values())
        for ((graph, name), kernel), texts in zip(found.items(), read, strict=True):
            room -= sum(map(len, texts.values()))
            kept = texts if room >= 0 else {}
            kernels.append(TritonKernel(graph, name, kernel.configs, kernel.from_cache, kept))
    return TritonKernels(tuple(kernels))


def _read(folder: Path, deadline: float) -> dict[str, str]:
    found = {}
    for form, lines_of in (("ttir", _ir), ("ttgir", _ir), ("ptx", _ptx)):
        for file in folder.glob(f"*.{form}"):
            found[form] = _with_source(lines_of(file.read_text(errors="replace")))
    for file in folder.glob("*.cubin"):
        # Starting nvdisasm is what takes time, so its output stays in Triton's cache too.
        kept = file.with_suffix(".nvdisasm")
        if not kept.exists():
            text = _disassembled(file, deadline - time.monotonic())
            if not text:
                continue
            codec.write_atomically(kept, text.encode())
        ptx = file.with_suffix(".ptx").read_text()
        found["sass"] = _with_source(_sass(kept.read_text(), ptx))
    return found


def _disassembled(cubin: Path, timeout_s: float) -> str:
    if timeout_s <= 0:
        return ""
    try:
        command = [
            triton.disassembler(),
            "--print-code",
            "--print-line-info-inline",
            "--no-dataflow",
        ]
        return subprocess.check_output(
            [*command, str(cubin)], stderr=subprocess.DEVNULL, timeout=timeout_s
        ).decode(errors="replace")
    except subprocess.TimeoutExpired:
        return ""
    except Exception as error:
        print(f"No SASS for {cubin.stem}: {error}")
        return ""


def _with_source(lines: Iterable[tuple[_Place, str]]) -> str:
    kept, last = [], None
    for place, text in lines:
        if place and place != last:
            kept.append(SOURCE_MARK + (linecache.getline(*place).strip() or "# no known line"))
        kept.append(text.expandtabs(2).rstrip())
        last = place or last
    if len(kept) > _MOST_LINES:
        kept[_MOST_LINES:] = [f"// {len(kept) - _MOST_LINES:,} more lines were not kept"]
    return "\n".join(kept)


def _ir(text: str) -> Iterator[tuple[_Place, str]]:
    aliases = dict(_IR_ALIAS.findall(text))

    def resolved(location: str) -> _Place:
        # Of `callsite(#loc1 at #loc2)`, the last is the kernel's own line.
        if names := re.findall(r"#loc\d*", location):
            return resolved(aliases.get(names[-1], ""))
        place = _IR_PLACE.search(location)
        return (place[1], int(place[2])) if place else None

    for line in text.splitlines():
        if not _IR_ALIAS.match(line):
            own = [m[0] for m in _IR_LOCATION.finditer(line) if m.end() == len(line)]
            is_end = line.strip().startswith("} loc")
            place = resolved(own[0]) if own and not is_end else None
            yield place, _IR_LOCATION.sub("", line)


def _ptx(text: str) -> Iterator[tuple[_Place, str]]:
    return ((place, line) for place, _, line in _ptx_lines(text))


def _ptx_lines(text: str) -> Iterator[tuple[_Place, _Place, str]]:
    """Each line's true place in the kernel, the place that its `.loc` claims, and the line.

    Triton writes loads and stores as inline assembly. In Triton 3.8 the second line of such a block
    claims the next line of the source, the third the one after, and so on.
    """
    files = dict(_PTX_FILE.findall(text))
    place: _Place = None
    claimed, in_assembly = place, False
    for line in re.split(r"\.section\s+\.debug", text, maxsplit=1)[0].splitlines():
        if "inline asm" in line:
            in_assembly = "begin" in line
        elif found := _PTX_PLACE.match(line):
            # Code from a helper such as `tl.sum` belongs to the kernel's line that calls it.
            file, number = found["caller_file"] or found[1], found["caller_line"] or found[2]
            if file == "1":
                claimed = files.get(file, ""), int(number)
                place = place if in_assembly else claimed
        elif not _PTX_NOISE.fullmatch(line):
            yield place, claimed, line


def _sass(text: str, ptx: str) -> Iterator[tuple[_Place, str]]:
    """SASS has its lines from the PTX, so its loads and stores need the same correction."""
    true_places: dict[tuple[_Place, str], set[_Place]] = {}
    for true_place, claimed, line in _ptx_lines(ptx):
        for in_ptx, in_sass in _MEMORY_INSTRUCTIONS.items():
            if in_ptx in line:
                true_places.setdefault((claimed, in_sass), set()).add(true_place)
    place: _Place = None
    for line in text.splitlines():
        if found := _SASS_PLACE.match(line):
            place = found[1], int(found[2])  # Of several in a row, the last is the kernel's own.
        elif _SASS_CODE.match(line):
            kind = next((name for name in _MEMORY_INSTRUCTIONS.values() if f" {name}" in line), "")
            first, *others = true_places.get((place, kind), {place})
            true_place = _UNKNOWN if others else first
            yield true_place, re.sub(r"\s{2,}", "  ", line)
