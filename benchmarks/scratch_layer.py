"""What a scratch layer costs: a loader's throughput on small files, and the time of a launch.

    python benchmarks/scratch_layer.py [--files 20000] [--rounds 60]

Each kind of layer that works here is set against a plain process. All of them stay alive and take
turns, so that the host's drift falls on each alike. The targets are 0.97 of the plain throughput,
and under a second added to a launch.
"""

import argparse
import contextlib
import io
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from compiletui.folders import cache_folder
from compiletui.profiling.records.scratch import LayerKind
from compiletui.profiling.scratch import choosing, kept
from compiletui.profiling.scratch.layer import ScratchLayer

_CLASSES = 200
_SAMPLES_IN_A_TURN = 1024


def make_images(folder: Path, count: int) -> None:
    """JPEGs of 32 x 32 pixels, as CIFAR's are, in a folder for each class."""
    encoded = io.BytesIO()
    Image.effect_noise((32, 32), 40).convert("RGB").save(encoded, "JPEG")
    for number in range(count):
        path = folder / f"class-{number % _CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded.getvalue())


def serve(folder: str) -> None:
    """For each line that it is given, prints the time of a loader's turn and of bare reads."""
    import torch
    from torchvision import datasets, transforms

    torch.set_num_threads(1)
    images = datasets.ImageFolder(folder, transforms.ToTensor())
    # A job writes as it reads, so the layer is not an empty one.
    Path(folder, f"index-{os.getpid()}.txt").write_text("\n".join(images.classes))
    for path, _ in images.samples:
        Path(path).read_bytes()
    for line in sys.stdin:
        chosen = random.Random(line).choices(range(len(images)), k=_SAMPLES_IN_A_TURN)
        began = time.perf_counter()
        for _ in torch.utils.data.DataLoader(images, 64, sampler=chosen):
            pass
        loaded = time.perf_counter()
        for index in chosen:
            with open(images.samples[index][0], "rb") as file:  # noqa: PTH123 - as loaders do
                file.read()
        print(loaded - began, time.perf_counter() - loaded, flush=True)


@contextlib.contextmanager
def started(kind: LayerKind | None, command: list[str]) -> Iterator["subprocess.Popen[str]"]:
    with contextlib.ExitStack() as stack:
        environment = dict(os.environ)
        if kind:
            layer = stack.enter_context(ScratchLayer(kind, cache_folder()))
            shared = [cache_folder(), *kept.caches(environment, Path.cwd())]
            command, environment = layer.wrap(command, environment, shared)
            stack.callback(layer.discarded)
        pipe = subprocess.PIPE
        yield stack.enter_context(
            subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)
        )


def turn(server: "subprocess.Popen[str]", number: int) -> list[float]:
    assert server.stdin is not None
    assert server.stdout is not None
    print(number, file=server.stdin, flush=True)
    return [float(word) for word in server.stdout.readline().split()]


def launch_s(kind: LayerKind | None) -> float:
    """Choosing the layer, a Python that imports torch, and reading and removing the layer."""
    command = [sys.executable, "-c", "import torch"]
    began = time.perf_counter()
    if kind:
        choosing.choose(command, Path.cwd(), cache_folder())
    with started(kind, command) as process:
        assert process.wait() == 0
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.serve)
    kinds = [kind for kind in LayerKind if choosing.try_layer(kind, cache_folder()) is None]
    sides: list[LayerKind | None] = [None, *kinds]
    times: dict[LayerKind | None, list[list[float]]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        make_images(Path(folder), args.files)
        command = [sys.executable, __file__, "--serve", folder]
        servers = {side: stack.enter_context(started(side, command)) for side in sides}
        for server in servers.values():
            turn(server, -1)
        for number in range(args.rounds):
            for side in random.sample(sides, len(sides)):
                times[side].append(turn(servers[side], number))
    launches = [{side: launch_s(side) for side in sides} for _ in range(5)]
    loader_s, read_s = map(statistics.median, zip(*times[None], strict=True))
    print(f"plain: {_SAMPLES_IN_A_TURN / loader_s:.0f} images/s", end=", ")
    print(f"{_SAMPLES_IN_A_TURN / read_s:.0f} bare reads/s")
    for kind in kinds:
        pairs = list(zip(times[None], times[kind], strict=True))
        loader, reads = (statistics.median(p[n] / ours[n] for p, ours in pairs) for n in (0, 1))
        added_s = statistics.median(launch[kind] - launch[None] for launch in launches)
        print(f"{kind}: loader {loader:.3f}, bare reads {reads:.3f}, launch {added_s:+.2f} s")
    return None


if __name__ == "__main__":
    main()
