"""Backends that say when their graphs run, and some that go wrong."""

import time
from pathlib import Path


def named(graph, _, options):
    def run(*inputs):
        print("ran", options["name"])
        return graph(*inputs)

    return run


def wrong(graph, _):
    return lambda *inputs: [output * 1.5 for output in graph(*inputs)]


def ruins(graph, _):
    return lambda *inputs: [output * float("nan") for output in graph(*inputs)]


def raises(graph, _):
    raise RuntimeError("no such kernel")


def hangs(graph, _):
    Path("hanging").touch()
    time.sleep(600)
