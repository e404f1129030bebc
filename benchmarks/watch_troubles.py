"""Whether `watch` finds ten planted troubles, and raises nothing in five sound jobs.

    python benchmarks/watch_troubles.py [--out FOLDER] [--jobs N] [CASE...]
    python benchmarks/watch_troubles.py --gpu [--out FOLDER]

Each case of `troubled_job.py` is a real job under `compiletui watch`, whose run is read each second
as the TUI reads it. A trouble counts as found if the last reading has a finding of its kind, with
its line, its rank and about its first step. Any other finding, at any reading, is a false alarm.

`--gpu` runs the three troubles of GPU memory and one sound job, side by side on one GPU. Without it
every case runs on the CPU, where two of those three use host memory and `fragments` is skipped.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from compiletui.profiling.analysis.watch.finding import WatchFinding
from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.watched import WatchSource

JOB = Path(__file__).resolve().with_name("troubled_job.py")
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d")


@dataclass(frozen=True)
class Planted:
    """What the finding must say. One that sets in slowly is dated less exactly."""

    code: str
    words: str
    steps_off: int = 0
    rank: int = 0


TROUBLES = {
    "slow-shard": Planted("slowdown", "The wait for data", steps_off=50),
    "growing-log": Planted("slowdown", "make_trouble", steps_off=300),
    "kept-outputs": Planted("memory-growth", "outputs", steps_off=150),
    "kept-graph": Planted("memory-growth", "total", steps_off=150),
    "hanging-disk": Planted("stalled", "waiting for a batch"),
    "stuck-rank": Planted("stalled", "wait for rank 1", rank=1),
    "evaluation-graph": Planted("out-of-memory", "torch.no_grad()"),
    "fragments": Planted("out-of-memory", "Fragmentation was the cause"),
    "new-length": Planted("recompile", "tokens"),
    "new-setting": Planted("recompile", "pooling"),
}
SOUND = ("sound-plain", "sound-epochs", "sound-ragged", "sound-compiled", "sound-ranks")
ON_A_GPU = ("kept-graph", "evaluation-graph", "fragments", "sound-ragged")
TWO_RANKS = ("stuck-rank", "sound-ranks")


@dataclass
class Followed:
    """What was seen of one job."""

    last: JobHealth | None = None
    ever: dict[str, WatchFinding] = field(default_factory=dict)
    """The first finding of each kind."""


def onset_and_steps(case: str, on_gpu: bool) -> tuple[int, int]:
    if case in TROUBLES and TROUBLES[case].code in ("stalled", "out-of-memory", "recompile"):
        return 300, 450
    return (300, 1500) if on_gpu else (800, 1800)


def follow(case: str, folder: Path, on_gpu: bool) -> Followed:
    """A job that has stalled, or takes too long, is ended as a scheduler would end it."""
    folder.mkdir(parents=True)
    shutil.copy(JOB, folder)
    onset, steps = onset_and_steps(case, on_gpu)
    launcher = (*TORCHRUN, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    job = [sys.executable, *(launcher if case in TWO_RANKS else ()), JOB.name, case]
    job += [f"--onset={onset}", f"--steps={steps}", f"--device={'cuda' if on_gpu else 'cpu'}"]
    command = [sys.executable, "-m", "compiletui", "watch", "--out", "run", "--", *job]
    deadline = time.monotonic() + (54 if on_gpu else 300)
    followed, source, is_running = Followed(), None, True
    with (folder / "output.txt").open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, start_new_session=True
        )
    try:
        while is_running and "stalled" not in followed.ever and time.monotonic() < deadline:
            time.sleep(1)
            is_running = process.poll() is None
            if store.is_run(folder / "run"):
                source = source or WatchSource(Run(folder / "run"))
                followed.last = source.health()
                for finding in followed.last.findings:
                    followed.ever.setdefault(finding.code, finding)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()
    return followed


def planted_lines(case: str) -> list[int]:
    marked = re.compile(rf"# planted: .*{case}")
    lines = JOB.read_text().splitlines()
    return [number for number, text in enumerate(lines, 1) if marked.search(text)]


def misses(case: str, followed: Followed, on_gpu: bool) -> list[str]:
    planted, health = TROUBLES.get(case), followed.last
    if health is None or not any(pace.blocks for pace in health.paces):
        return ["no step was watched"]
    others = [each for each in followed.ever.values() if not planted or each.code != planted.code]
    found = [f"false alarm, {each.code}: {each.message}" for each in others]
    if planted is None:
        return found if health.job.exit_code == 0 else [*found, "the job did not finish"]
    same = [each for each in health.findings if each.code == planted.code]
    if len(same) != 1:
        return [*found, f"{len(same)} findings of {planted.code}"]
    finding, (onset, _) = same[0], onset_and_steps(case, on_gpu)
    if finding.location.line not in planted_lines(case):
        found.append(f"line {finding.location.line}, and not {planted_lines(case)}")
    if finding.rank != planted.rank:
        found.append(f"rank {finding.rank}, and not {planted.rank}")
    if abs(finding.step - onset) > planted.steps_off:
        found.append(f"step {finding.step}, and not {onset}")
    for words in (planted.words, "GPU memory" if on_gpu else ""):
        if words not in f"{finding.message} {finding.advice}":
            found.append(f"it does not say {words!r}")
    return found


def judge(case: str, out: Path, on_gpu: bool) -> bool:
    began = time.monotonic()
    followed = follow(case, out / case, on_gpu)
    wrong = misses(case, followed, on_gpu)
    lines = [f"{'MISS' if wrong else 'ok':4}  {case} ({time.monotonic() - began:.0f} s)", *wrong]
    if followed.last:
        for each in followed.last.findings:
            place = f"step {each.step}, line {each.location.line}, rank {each.rank}"
            lines.append(f"{each.code} ({place}): {each.message} {each.advice}")
        lines += [f"warning: {notice.message}" for notice in followed.last.warnings]
    if wrong:
        lines += (out / case / "output.txt").read_text().splitlines()[-3:]
    print("\n      ".join(lines), flush=True)
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="how many run at once on the CPU")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    options = parser.parse_args()
    on_the_cpu = [case for case in (*TROUBLES, *SOUND) if case != "fragments"]
    cases = options.cases or (ON_A_GPU if options.gpu else on_the_cpu)
    if unknown := set(cases) - set(ON_A_GPU if options.gpu else on_the_cpu):
        parser.error(f"no such case on this device: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["COMPILETUI_HOME"] = temporary
        out = (options.out or Path(temporary, "cases")).resolve()
        with ThreadPoolExecutor(len(cases) if options.gpu else options.jobs) as pool:
            results = list(pool.map(lambda case: judge(case, out, options.gpu), cases))
    passed = {case for case, is_right in zip(cases, results, strict=True) if is_right}
    for group, words in ((TROUBLES, "troubles were found"), (SOUND, "sound jobs raised nothing")):
        print(f"{len(passed & set(group))} of {len(set(cases) & set(group))} {words}")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
