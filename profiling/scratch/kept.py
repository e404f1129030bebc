"""What is not put on the layer: devices, the ends of sockets and pipes, downloads and caches."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

DEVICES = (Path("/dev"), Path("/proc"), Path("/sys"))


def caches(environment: Mapping[str, str], directory: Path) -> list[Path]:
    """The folders in which libraries keep downloads and compiled code, for a command's variables.

    They are named one by one, because some scripts keep their checkpoints elsewhere in ~/.cache.
    """

    def chosen(default: Path, *variables: str) -> Path:
        values = [environment[name] for name in variables if environment.get(name)]
        return directory / os.path.expanduser(values[0]) if values else default  # noqa: PTH111

    home = chosen(Path.home(), "HOME")
    cache = chosen(home / ".cache", "XDG_CACHE_HOME")
    hub = chosen(cache / "huggingface", "HF_HOME")
    made_if_missing = [
        chosen(hub / "hub", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
        chosen(hub / "datasets", "HF_DATASETS_CACHE"),
        chosen(cache / "torch", "TORCH_HOME") / "hub",
        chosen(cache / "torch_extensions", "TORCH_EXTENSIONS_DIR"),
        chosen(chosen(home, "TRITON_HOME") / ".triton" / "cache", "TRITON_CACHE_DIR"),
    ]
    if Path("/dev/nvidiactl").exists():
        made_if_missing.append(chosen(home / ".nv" / "ComputeCache", "CUDA_CACHE_PATH"))
        made_if_missing.append(chosen(cache / "torch" / "kernels", "PYTORCH_KERNEL_CACHE_PATH"))
    if environment.get("TORCHINDUCTOR_CACHE_DIR"):
        made_if_missing.append(chosen(cache, "TORCHINDUCTOR_CACHE_DIR"))
    for folder in made_if_missing:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    others = [
        chosen(hub / "xet", "HF_XET_CACHE"),
        chosen(hub / "modules", "HF_MODULES_CACHE"),
        chosen(cache / "pip", "PIP_CACHE_DIR"),
        chosen(cache / "uv", "UV_CACHE_DIR"),
    ]
    found = [folder.resolve() for folder in (*made_if_missing, *others) if _is_folder(folder)]
    # A variable may point at a folder that holds much more than a cache.
    precious = (directory.resolve(), home.resolve(), Path(tempfile.gettempdir()).resolve())
    return [each for each in found if not any(path.is_relative_to(each) for path in precious)]


def is_under_ncu() -> bool:
    return "NV_COMPUTE_PROFILER_PERFWORKS_DIR" in os.environ


def ncu_folders() -> list[Path]:
    """Under Nsight Compute, every process reports to it through named pipes in one of these."""
    temporary = Path(tempfile.gettempdir()).resolve()
    return list(temporary.glob("NVIDIA-treetracker-*")) if is_under_ncu() else []


def channels(command: Sequence[str], directory: Path) -> list[Path]:
    """The sockets and named pipes that a command may use. Only an overlay needs to know them.

    The kernel lists sockets, but not pipes. Those are looked for in the command's words, and at
    the top of the working folder and of the temporary folder.
    """
    paths = [directory / word.rpartition("=")[2] for word in command]
    for folder in (directory, Path(tempfile.gettempdir())):
        with contextlib.suppress(OSError):
            paths += _special_files(folder)
    with contextlib.suppress(OSError):
        listed = Path("/proc/net/unix").read_bytes().splitlines()
        paths += [Path(os.fsdecode(line[line.index(b"/") :])) for line in listed if b" /" in line]
    return sorted({path.resolve() for path in paths if _is_channel(path)})


def _is_folder(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_dir()


def _special_files(folder: Path) -> Iterable[Path]:
    with os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if not (entry.is_file() or entry.is_dir())]


def _is_channel(path: Path) -> bool:
    try:
        return path.is_fifo() or path.is_socket()
    except OSError:
        return False
