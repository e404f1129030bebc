"""Renders the pictures in this folder from the real app, on the runs recorded on a GPU.

python -m docs.images.render
"""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from tests.support import recorded
from tests.tui.driving import using

SIZE = (110, 30)
PICTURES = {
    # name: the recorded run, the keys from its first page, and text that shows that all has loaded
    "job": ("loader", "", ("Do this, in order", "Expect")),
    "patch": ("patch", "", ("Trains the same", "num_workers=16")),
    "compare": ("lost-clipping", "", ("DIFFERENT", "worst tensor")),
    "watch": ("watched", "", ("memory-growth", "holds it")),
    "why": ("resnet18", "enter", ("by kind of work", "at stake")),
    "grid": ("lessons", "", ("faster",)),
    "kernels": ("gpt-train", "enter 2", ("of limit", "median")),
    "fusion": ("pointwise", "enter 3 enter", ("median",)),
    "folded": ("gpt-deep", "enter 3", ("x12", "Triton")),
    "layers": ("resnet18", "enter 4", ("layer4", "Triton")),
    "source": ("gpt-train", "enter 5", ("source", "Triton")),
    "timeline": ("resnet18", "enter 6 w w w", (" wide", "lasts")),
    "code": ("pointwise", "enter 2 c", ("tl.load",)),
    "tuning": ("tuning", "", ("Best:", "Tried because")),
}


async def render(name: str, run: str, keys: str, loaded: tuple[str, ...]) -> None:
    async with using(recorded(run).folder.path, size=SIZE) as user:
        if keys:
            await user.sees("Grid")
            await user.press(keys)
        await user.sees(*loaded)
        picture = user.app.export_screenshot(simplify=True)
    # The export would fetch its font from the web.
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    picture = picture.replace("Fira Code,", "Menlo, Consolas, DejaVu Sans Mono,")
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    Path(__file__).with_name(f"{name}.svg").write_text(picture)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"COMPILETUI_HOME": folder, "COMPILETUI_CACHE": folder}
        os.environ |= {"LC_ALL": "C.UTF-8", "TERM": "xterm-256color"}
        os.environ.pop("NO_COLOR", None)
        for name, recipe in PICTURES.items():
            asyncio.run(render(name, *recipe))


if __name__ == "__main__":
    main()
