"""The demos of a whole job: each makes one run of `train.py`, in the folder `out`."""

import contextlib
import difflib
from pathlib import Path

import compiletui
from compiletui.profiling.runs import recording, starting
from compiletui.profiling.runs.versions import comparing

HERE = Path(__file__).parent
COMMAND = ("python", "train.py")


def loader(out):
    starting.follow(recording.start(recording.RecordRequest(COMMAND, out=out, timing_s=0.75)))


def patch(out):
    compiletui.tune(COMMAND, budget=55, out=out)


def lost_clipping(out):
    """An edit for speed, with a fused optimizer, in which the clipping was lost."""
    before = (HERE / "train.py").read_text().splitlines(keepends=True)
    kept = (line for line in before if "clip_grad_norm_" not in line)
    after = [line.replace("lr=1e-4", "lr=1e-4, fused=True") for line in kept]
    edit = out.with_name("fused.patch")
    edit.write_text("".join(difflib.unified_diff(before, after, "a/train.py", "b/train.py")))
    request = comparing.CompareRequest(COMMAND, patch=edit, out=out, timing_s=0.5)
    starting.follow(comparing.start(request))


def watched(out):
    compiletui.watch([*COMMAND, "--epochs=2", "--keep-predictions"], out=out)


JOB_RUNS = {"loader": loader, "patch": patch, "lost-clipping": lost_clipping, "watched": watched}


def record(name, out):
    with contextlib.chdir(HERE):
        JOB_RUNS[name](out)
