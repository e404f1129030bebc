"""How much sampling slows a step that is all Python. The target is under 3%.

python benchmarks/sampling_cost.py
"""

import argparse
import statistics
import time

import torch._dynamo  # noqa: F401 - the sampler then hides from it, as it does in a recording

from compiletui.profiling.capture.targets.script.stacks.sampler import StackSampler


def step(depth: int = 20) -> float:
    """Its own CPU time, which includes the handler's. It runs this many calls deep."""
    if depth:
        return step(depth - 1)
    began, total = time.thread_time(), 0
    for number in range(1_000_000):
        total += number % 7
    return time.thread_time() - began


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sampler, ratios = StackSampler(), []
    for _ in range(40):
        plain = step()
        with sampler.sampling():
            ratios.append(step() / plain)
    print(f"a sampled step takes {statistics.median(ratios):.3f} of a plain one")


if __name__ == "__main__":
    main()
