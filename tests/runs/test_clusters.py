"""Network file systems, cgroups and MIG slices, each against a stand-in."""

import errno
import fcntl
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import torch

from compiletui import machine
from compiletui.errors import UsageError
from compiletui.profiling import locking
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.hooks import startup
from compiletui.profiling.capture.process.locks import DeviceLock, LockMode, device_lock
from compiletui.profiling.capture.supervise import probe, server
from compiletui.profiling.records.environment import Device, Environment, Probe
from compiletui.profiling.runs import devices, store
from tests import staging

ROOT = Path(__file__).parents[2]
MIB = 2**20


@pytest.fixture
def nfs(monkeypatch):
    """NFSv4 gives a shared lock only to a reader, and an exclusive one only to a writer."""
    real = fcntl.flock

    def flock(file, operation):
        access = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
        refused = {os.O_WRONLY: fcntl.LOCK_SH, os.O_RDONLY: fcntl.LOCK_EX}.get(access, 0)
        if operation & refused:
            raise OSError(errno.EBADF, "Bad file descriptor")
        real(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock)


def test_runs_take_turns_on_a_gpu_over_nfs(nfs, tmp_path):
    one, other = DeviceLock(tmp_path / "gpu"), DeviceLock(tmp_path / "gpu")
    assert one.take(LockMode.SHARED)
    assert other.take(LockMode.SHARED)
    assert not one.change(LockMode.EXCLUSIVE)
    assert not other.take(LockMode.EXCLUSIVE)
    assert not one.take(LockMode.SHARED)
    assert other.take(LockMode.EXCLUSIVE)
    other.share()
    assert one.take(LockMode.SHARED)


def test_a_run_is_seen_to_be_going_over_nfs(nfs):
    run = staging.planned(["eager"])
    with locking.open_lock(run.folder.lock) as lock:
        store.acquire(lock)
        assert run.live
        with locking.open_lock(run.folder.lock) as second, pytest.raises(UsageError):
            store.acquire(second)
    assert not run.live


def test_every_lock_goes_through_the_one_module():
    files = (file for name in ("profiling", "tui") for file in (ROOT / name).rglob("*.py"))
    locking_files = {file.name for file in files if "flock(" in file.read_text()}
    # The patch runs in Pythons that are too old to import compiletui, and locks a local file.
    assert locking_files == {"locking.py", "mlflow_patch.py"}


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_run_is_refused_but_can_be_read(command, monkeypatch, tmp_path, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    saved = staging.planned(["eager"])
    saved.folder.lock.touch()
    monkeypatch.setattr(fcntl, "flock", flock)
    for out in ((), ("--out", tmp_path / "out")):
        code, _, err = command("record", *out, "--", "true")
        assert (code, err.count("\n")) == (2, 1)
        assert "has no file locks" in err
    assert len(store.saved()) == 1
    assert command("report", "last")[0] == 0


JOB = "slurm/job_7"
CGROUPS = {
    "v2, limited on an ancestor": {
        "proc/self/cgroup": f"0::/{JOB}/step_0/task_0",
        f"cgroup/{JOB}/step_0/task_0/memory.max": "max",
        f"cgroup/{JOB}/step_0/task_0/cpu.max": "max 100000",
        f"cgroup/{JOB}/step_0/memory.max": 900 * MIB,
        f"cgroup/{JOB}/memory.max": 500 * MIB,
        f"cgroup/{JOB}/memory.stat": f"anon {90 * MIB}\nfile {300 * MIB}\nshmem {10 * MIB}",
        f"cgroup/{JOB}/cpu.max": "250000 100000",
        "cgroup/slurm/job_8/memory.max": MIB,
    },
    "v2, in a container": {
        "proc/self/cgroup": "0::/",
        "cgroup/memory.max": 500 * MIB,
        "cgroup/memory.stat": f"anon {100 * MIB}",
        "cgroup/cpu.max": "300000 100000",
    },
    "v1, limited on an ancestor": {
        "proc/self/cgroup": f"5:cpuset:/x\n4:memory:/{JOB}/step_0\n3:cpu,cpuacct:/{JOB}/a:b\n0::/",
        f"cgroup/memory/{JOB}/step_0/memory.limit_in_bytes": 9223372036854771712,
        f"cgroup/memory/{JOB}/memory.limit_in_bytes": 500 * MIB,
        f"cgroup/memory/{JOB}/memory.stat": f"rss 0\ntotal_rss {100 * MIB}",
        f"cgroup/cpu/{JOB}/a:b/cpu.cfs_quota_us": -1,
        f"cgroup/cpu/{JOB}/a:b/cpu.cfs_period_us": 100000,
        f"cgroup/cpu/{JOB}/cpu.cfs_quota_us": 150000,
        f"cgroup/cpu/{JOB}/cpu.cfs_period_us": 50000,
    },
    "v1, in a container": {
        "proc/self/cgroup": "4:memory:/docker/abc\n3:cpuacct,cpu:/docker/abc",
        "cgroup/memory/memory.limit_in_bytes": 500 * MIB,
        "cgroup/memory/memory.stat": f"total_rss {100 * MIB}",
        "cgroup/cpu/cpu.cfs_quota_us": 300000,
        "cgroup/cpu/cpu.cfs_period_us": 100000,
    },
}


@pytest.fixture
def kernel_files(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))

    def write(files):
        for name, text in {"proc/meminfo": "MemAvailable:  1048576 kB", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize("name", CGROUPS)
def test_limits_come_from_the_jobs_cgroup_and_its_ancestors(kernel_files, name):
    kernel_files(CGROUPS[name])
    (cpu,) = probe.environment([]).devices
    assert (cpu.processors, cpu.memory_bytes, machine.free_memory()) == (3, 500 * MIB, 400 * MIB)


def test_without_cgroups_the_whole_machine_is_usable(kernel_files):
    kernel_files({})
    assert (machine.usable_cores(), machine.free_memory()) == (64, 1024 * MIB)


def test_each_slice_and_each_gpu_has_its_own_turn(monkeypatch, tmp_path):
    def lock(visible, device="cuda:0", seen=("GPU-a", "GPU-b")):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setattr(torch.cuda, "_raw_device_uuid_nvml", lambda: list(seen))
        return device_lock(tmp_path, device)

    names = ("MIG-1", "MIG-2", "MIG-GPU-a/1/0", "MIG-GPU-a/2/0", "0", "1")
    locks = {lock(name) for name in names}
    assert len(locks) == len(names)
    assert {each.parent for each in locks} == {tmp_path / "locks"}
    assert lock("MIG-1,MIG-2", "cuda:1") == lock("MIG-2")
    # A scheduler shows a job only its own GPU, as number 0.
    assert lock("0", seen=["GPU-b"]) == lock("1") == lock("GPU-b")


def test_the_runners_imports_leave_cuda_alone_on_a_slice(monkeypatch):
    asked, seen = [], []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1")
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_cached_device_count", None)
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: asked.append(1) or 1, False)
    monkeypatch.setattr(startup, "preload_compiler", lambda: seen.append(torch.cuda.is_available()))
    monkeypatch.setattr(server.gc, "freeze", lambda: None)
    server.preload()
    assert (seen, asked) == ([True], [])
    # A worker counts as torch itself does.
    assert (torch.cuda.device_count(), asked) == (1, [1])


def test_slices_are_counted_and_not_the_gpus_that_they_are_cut_from(monkeypatch):
    opened = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1 if opened else 8)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda i: opened.append(i) or i)
    assert probe.gpus() == [0]


@pytest.mark.parametrize("processes", [0, 1])
def test_a_slice_has_a_load_without_utilisation(monkeypatch, processes):
    def unsupported(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetHandleByUUID": {"MIG-1": "slice"}.__getitem__,
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(free=MIB),
        "nvmlDeviceGetComputeRunningProcesses": lambda _: [None] * processes,
        "nvmlDeviceGetUtilizationRates": unsupported,
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1")
    environment = Environment("3.12", "2.11", "linux", (Device("cuda:0", "A slice", MIB, 16),))
    found = Probe(environment, gpu_uuids={"cuda:0": nvml.uuid_of(torch.device("cuda:0"))})
    ((_, load),) = devices.survey(found)
    assert (load, load.idle) == (devices.Load(MIB, processes, None), not processes)
    assert devices.choose(None, found) == "cuda:0"


def test_a_slice_is_throttled_with_its_gpu_but_not_shared_with_other_slices(monkeypatch):
    part, whole, power_supply = 1, 2, 0x80

    def giving(answers):
        def function(asked, result, *_):
            key = getattr(asked, "value", asked)
            result._obj.value = answers.get(key, 0)
            return 0 if key in answers else pynvml.NVML_ERROR_NOT_SUPPORTED

        return function

    driver = SimpleNamespace(
        nvmlInit_v2=lambda: 0,
        nvmlDeviceGetHandleByUUID=giving({b"MIG-1": part}),
        nvmlDeviceGetDeviceHandleFromMigDeviceHandle=giving({part: whole}),
        nvmlDeviceGetCurrentClocksThrottleReasons=giving({whole: power_supply}),
        nvmlDeviceGetComputeRunningProcesses_v3=giving({part: 1, whole: 7}),
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1")
    monkeypatch.setattr(nvml.ctypes, "CDLL", lambda _: driver)
    monitor = nvml.Monitor(torch.device("cuda:0"), "cache")
    monitor.read_clock()
    assert [notice.code for notice in monitor.disturbances()] == ["throttled"]
