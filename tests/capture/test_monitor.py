"""What is said about the GPU during timing, against a stand-in for its driver."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from compiletui.profiling.capture.device import nvml

IDLE, POWER, HEAT, BRAKE = 0x01, 0x04, 0x20, 0x80
HELD = "the GPU's clock was held back by "


def monitor_of(monkeypatch, readings, without=""):
    """`readings` has each round's clock, of at most 2000 MHz, and its reasons."""
    clocks, reasons = map(iter, zip(*readings, strict=True))

    def answering(value):
        def function(*arguments):
            arguments[-1]._obj.value = value()
            return 0

        return function

    driver = {
        "nvmlInit_v2": lambda: 0,
        "nvmlDeviceGetHandleByUUID": answering(lambda: 1),
        "nvmlDeviceGetCurrentClocksThrottleReasons": answering(reasons.__next__),
        "nvmlDeviceGetClockInfo": answering(clocks.__next__),
        "nvmlDeviceGetMaxClockInfo": answering(lambda: 2000),
    }
    driver.pop(without, None)
    monkeypatch.setattr(nvml.ctypes, "CDLL", lambda _: SimpleNamespace(**driver))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="0"))
    return nvml.Monitor(torch.device("cuda:0"), "cache")


def watched(monkeypatch, readings, without=""):
    monitor = monitor_of(monkeypatch, readings, without)
    for _ in readings:
        monitor.read_clock()
    return [notice.message for notice in monitor.disturbances()]


@pytest.mark.parametrize(
    ("readings", "said"),
    [
        pytest.param([(2000, 0)] * 4, None, id="free"),
        pytest.param([(1200, IDLE)] * 4, None, id="low, but not held"),
        pytest.param([(2000, 0)] * 3 + [(1970, POWER)], None, id="a slight dip at the end"),
        pytest.param([(1800, 0)] * 9 + [(1785, POWER)], None, id="never at its top clock"),
        pytest.param(
            [(1600, POWER)] * 3 + [(2000, 0)],
            "its power limit, to 1700 of 2000 MHz on average",
            id="held until just before the end",
        ),
        pytest.param(
            [(1600, POWER), (1400, HEAT)],
            "its power limit and its temperature, to 1500 of 2000 MHz on average",
            id="two causes",
        ),
        pytest.param([(2000, BRAKE), (2000, 0)], "its power supply", id="by the hardware"),
    ],
)
def test_throttling_is_reported_with_its_size_unless_it_is_slight(monkeypatch, readings, said):
    assert watched(monkeypatch, readings) == ([HELD + said] if said else [])


@pytest.mark.parametrize(
    ("without", "said"),
    [
        ("nvmlInit_v2", []),
        ("nvmlDeviceGetCurrentClocksThrottleReasons", []),
        ("nvmlDeviceGetClockInfo", [HELD + "its power limit"]),
        ("nvmlDeviceGetMaxClockInfo", [HELD + "its power limit"]),
    ],
)
def test_a_driver_that_lacks_a_function_says_what_it_can(monkeypatch, without, said):
    assert watched(monkeypatch, [(1990, POWER)], without) == said


@pytest.mark.parametrize(("held_for", "rest_s"), [(0, 0), (15, 0.3), (1000, 1)])
def test_it_rests_until_the_clock_is_free_but_not_for_ever(monkeypatch, held_for, rest_s):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr(nvml, "time", clock)
    monitor_of(monkeypatch, [(1800, POWER)] * held_for + [(2000, IDLE)]).wait_for_clock()
    assert sum(slept) == pytest.approx(rest_s, abs=0.021)


@pytest.mark.parametrize(("busy_for", "wait_s"), [(0, 0), (15, 0.3), (1000, 5), (None, 1)])
def test_it_waits_for_paused_workers_kernels_but_not_for_ever(monkeypatch, busy_for, wait_s):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept))
    monkeypatch.setattr(nvml, "time", clock)
    monitor = monitor_of(monkeypatch, [(2000, 0)])

    def utilisation(_, percent):
        percent[0] = 100 if len(slept) < busy_for else 0
        return 0

    if busy_for is not None:
        monitor._nvml.nvmlDeviceGetUtilizationRates = utilisation
    monitor.wait_until_idle()
    assert sum(slept) == pytest.approx(wait_s, abs=0.021)


@pytest.mark.parametrize(("cache", "is_fellow"), [("ours", True), ("theirs", False)])
def test_a_worker_that_takes_no_turns_with_us_is_a_stranger(tmp_path, cache, is_fellow):
    program = (
        "from compiletui.profiling.capture.process.processes import name_worker\n"
        "name_worker(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / cache], **pipes) as worker:
        worker.stdout.readline()
        fellows = nvml.fellow_workers(str(tmp_path / "ours"))
        worker.communicate(b"\n")
    assert (worker.pid in fellows) == is_fellow


@pytest.mark.parametrize("in_a_container", [False, True])
def test_a_stopped_process_is_no_stranger_and_one_that_has_left_was(
    monkeypatch, tmp_path, in_a_container
):
    monkeypatch.setattr(nvml, "_DEVICE_FILES", str(tmp_path / "nvidia"))
    monitor, on_the_gpu = monitor_of(monkeypatch, [(2000, 0)]), [os.getpid()]

    def running(_, count, found):
        count._obj.value = len(on_the_gpu)
        for process, pid in zip(found, on_the_gpu, strict=False):
            process.pid = pid + 10**7 * in_a_container
        return 0

    monitor._nvml.nvmlDeviceGetComputeRunningProcesses_v3 = running
    with (tmp_path / "nvidia0").open("w") as device:
        version = subprocess.Popen(["sleep", "60"], stdout=device)
    with version:
        version.send_signal(signal.SIGSTOP)
        os.waitpid(version.pid, os.WUNTRACED)
        on_the_gpu.append(version.pid)
        while_stopped = monitor.disturbances()
        on_the_gpu.append(1)
        monitor.disturbances()
        on_the_gpu.pop()
        at_the_end = monitor.disturbances()
        version.kill()
    assert while_stopped == []
    assert [each.message for each in at_the_end] == ["another process was on the GPU during timing"]
