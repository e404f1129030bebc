"""How often `compare` judges an edit rightly.

    python benchmarks/edits.py [--seeds 0,1,none] [--models transformer,convnet] [EDIT...]

Every harmless edit of `edited_job.py` must pass. Every harmful one must fail, with the right
`first_difference`. The seed `none` leaves the seeding to compiletui. Nothing is timed.
"""

import argparse
import itertools
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compiletui.profiling.runs import store
from compiletui.profiling.runs.versions import comparing

SCRIPT = Path(__file__).with_name("edited_job.py")
HARMLESS = [
    "fused-optimizer",
    "foreach-optimizer",
    "regrouped",
    "compiled",
    "compiled-with-loss",
    "channels-last",
    "sdpa",
    "checkpointing",
    "more-workers",
    "persistent-workers",
    "rewritten-loss",
    "log-probabilities",
    "clipping-by-hand",
    "zeroed-gradients",
    "no-item",
    "no-evaluation",
    "in-place",
    "renamed",
    "other-draws",
    "bfloat16 allowed",
    "float16 allowed",
]
HARMFUL = {
    "no-clipping": "gradient",
    "no-weight-decay": "hyperparameter",
    "no-schedule": "hyperparameter",
    "other-betas": "hyperparameter",
    "no-zero-grad": "gradient",
    "sum-for-mean": "loss",
    "label-smoothing": "loss",
    "lost-mask": "output",
    "shifted-label": "inputs",
    "no-augmentation": "inputs",
    "no-shuffling": "inputs",
    "detached-branch": "gradient",
    "frozen-layer": "gradient",
    "checkpointing-redraws": "gradient",
    "forgotten-train": "output",
    "more-dropout": "output",
    "other-activation": "output",
    "seeded-every-step": "output",
    "bfloat16": "output",
    "other-init": "weights",
    "extra-decay": "weights",
}
ONLY_FOR = {"sdpa": "transformer", "lost-mask": "transformer"}
ONLY_FOR |= {"channels-last": "convnet", "in-place": "convnet"}


def is_judged_rightly(python: str, model: str, edit: str, seed: str) -> bool:
    name, _, is_allowed = edit.partition(" ")
    before = (python, str(SCRIPT), model, *([] if seed == "none" else ["--seed", seed]))
    request = comparing.CompareRequest(
        before=before,
        after=(*before, "--edit", name),
        allow=(name,) if is_allowed else (),
        is_timed=False,
    )
    run, began = comparing.start(request), time.monotonic()
    while run.live:
        time.sleep(0.1)
    check = run.folder.training.read()
    if check is None:
        print(f"MISS {model} {edit} {seed}: {[cell.state.error for cell in run.cells()]}")
        return False
    wanted = ("failed", HARMFUL[edit]) if edit in HARMFUL else ("passed", None)
    is_right = (check.outcome, check.first_difference) == wanted
    where = f" in step {check.first_step}, {check.first_difference}" if check.first_step else ""
    print(
        f"{'ok  ' if is_right else 'MISS'} {model} {edit} {seed}: {check.outcome}{where}: "
        f"{check.reason}{' (aligned)' * bool(check.method)} [{time.monotonic() - began:.0f} s]",
        flush=True,
    )
    store.delete(run)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edits", nargs="*", default=[*HARMLESS, *HARMFUL])
    parser.add_argument("--seeds", default="0,1,none")
    parser.add_argument("--models", default="transformer,convnet")
    parser.add_argument("--python", default=sys.executable, help="the one that runs the job")
    parser.add_argument("--together", type=int, default=1, help="how many run side by side")
    options = parser.parse_args()
    every = itertools.product(options.seeds.split(","), options.models.split(","), options.edits)
    cases = [(m, edit, seed) for seed, m, edit in every if ONLY_FOR.get(edit, m) == m]
    with ThreadPoolExecutor(options.together) as pool:
        results = list(pool.map(lambda case: is_judged_rightly(options.python, *case), cases))
    counts = Counter(
        (case[1] in HARMFUL, right) for case, right in zip(cases, results, strict=True)
    )
    for is_harmful, kind in ((False, "harmless edits passed"), (True, "harmful edits were named")):
        right = counts[is_harmful, True]
        print(f"{right} of {right + counts[is_harmful, False]} {kind}")


if __name__ == "__main__":
    main()
