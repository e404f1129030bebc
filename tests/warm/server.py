"""Imports torch and its compiler once, then forks a child for each call of `client.py`.

The child takes over the caller's files, folder, environment and arguments, and runs them as a new
Python would. It is killed, with its descendants, as soon as the caller is gone.
"""

import atexit
import contextlib
import copy
import ctypes
import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import types
from pathlib import Path

PRELOADED = (
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.cpp_template_kernel",
    "torch._inductor.codegen.cuda_combined_scheduling",
    "torch._inductor.cudagraph_trees",
    "torch._inductor.fx_passes.joint_graph",
    "torch._inductor.fx_passes.freezing_patterns",
    "torch._inductor.fx_passes.mkldnn_fusion",
    "torch._inductor.fx_passes.quantization",
    "torch._inductor.codegen.cpp_wrapper_mps",
    "torch._inductor.codegen.halide",
    "torch._inductor.codegen.mps",
    "torch._inductor.codegen.pallas",
    "torch._inductor.codegen.wrapper_fxir",
    "torch._inductor.codegen.xpu.xpu_combined_scheduling",
    "torch._inductor.choices",
    "torch.utils.cpp_extension",
    "torch.fx.experimental.validator",
    "torch._dynamo.backends.cudagraphs",
    "torch._dynamo.backends.debugging",
    "torch.distributed.launcher.api",
    "torch.distributed.fsdp",
    "torch._dynamo.backends.distributed",
    "torch._dynamo.repro.after_dynamo",
    "torch.distributed.tensor.experimental",
    "torch.export._trace",
    "torch.profiler",
    "sympy.tensor.tensor",
    "triton.compiler.code_generator",
    "torchvision",
)
OURS = (
    "compiletui.profiling.capture.inject.attach",
    "compiletui.profiling.capture.supervise.job",
    "compiletui.profiling.capture.supervise.server",
    "compiletui.profiling.capture.targets.script.target",
    "compiletui.profiling.capture.tasks.saved_cell",
    "compiletui.profiling.capture.tasks.table",
)
PR_SET_CHILD_SUBREAPER = 36


class TorchAgain:
    """Hands out the loaded torch as if it were imported anew, so that import hooks see it."""

    def __init__(self):
        self.torch = sys.modules.pop("torch")

    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        spec = copy.copy(self.torch.__spec__)
        spec.loader = self
        return spec

    def create_module(self, spec):
        return self.torch

    def exec_module(self, module):
        sys.meta_path.remove(self)


def import_ours_aside():
    """Only a Python that would load compiletui anyway is given these modules."""
    for name in OURS:
        importlib.import_module(name)
    capture = sys.modules["compiletui.profiling.capture"]
    # These two remember what they have hashed and sorted.
    capture.hooks.startup.preload_compiler()
    capture.sources.own_files()
    # The tests' tensors are small, and touching the usual 256 MB takes longer than most cells.
    capture.engine.memory._PADDING_BYTES = 2**25
    names = [name for name in sys.modules if name.partition(".")[0] == "compiletui"]
    return {name: sys.modules.pop(name) for name in names}


def hide_frozen_objects():
    """In a new Python nothing is frozen. Counting ours takes long, and copies their pages."""
    freeze, count_frozen = gc.freeze, gc.get_freeze_count

    def freeze_and_count():
        gc.get_freeze_count = lambda: max(count_frozen() - FROZEN, 0)
        freeze()

    gc.freeze, gc.get_freeze_count = freeze_and_count, lambda: 0


def take_over_files(numbers, received):
    """Gives each received file its caller's number, and closes all others."""
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in received]
    for number, each in zip(numbers, moved, strict=True):
        os.dup2(each, number)
    for number in set(map(int, os.listdir("/proc/self/fd"))) - set(numbers):  # noqa: PTH208
        with contextlib.suppress(OSError):
            os.close(number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", 1, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115


def join_namespaces(pid):
    """A caller that has mounted a disk of its own expects the child to see it."""
    for kind in ("user", "mnt"):
        theirs = Path(f"/proc/{pid}/ns/{kind}")
        if not theirs.samefile(f"/proc/self/ns/{kind}"):
            with theirs.open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def start_as_python(request):
    join_namespaces(request["pid"])
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    # This process is on no scratch layer, so its children must not be on one either.
    os.environ.pop("LD_PRELOAD", None)
    tempfile.tempdir = None
    if Path(request["arguments"][0]).name == "python":
        sys.executable = request["arguments"][0]
    sys.orig_argv = request["arguments"]
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    hide_frozen_objects()
    is_runner = any(word.endswith("supervise/boot.py") for word in request["arguments"])
    if is_runner or {"PYTHON_COMPILETUI_LAUNCH", "PYTHON_COMPILETUI_WATCH"} & set(os.environ):
        sys.modules.update(OUR_MODULES)
    torch.default_generator.seed()
    sys.meta_path.insert(0, TorchAgain())
    sys.modules.pop("sitecustomize", None)
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")


def run(arguments):
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    has_safe_path = arguments[0] == "-P"
    if arguments[0] in ("-P", "-u"):
        arguments = arguments[1:]
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        if not has_safe_path:
            sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        sys.path.insert(0, "")
        exec(arguments[1], vars(main))
    else:
        script = Path(arguments[0]).absolute()
        sys.argv, main.__file__ = arguments, str(script)
        sys.path.insert(0, str(script.parent))
        exec(compile(script.read_bytes(), script, "exec"), vars(main))


def exit_code_of(arguments):
    try:
        run(arguments)
    except SystemExit as ended:
        if ended.code is None or isinstance(ended.code, int):
            return ended.code or 0
        print(ended.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def become(request, received):
    code = 1
    try:
        os.setsid()
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        take_over_files(request["files"], received)
        start_as_python(request)
        code = exit_code_of(request["arguments"][1:])
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


def kill_with_descendants(pid):
    """Each is frozen before its children are listed, so that none can react or get away."""
    found = [pid]
    for each in found:
        with contextlib.suppress(OSError):
            os.kill(each, signal.SIGSTOP)
            for file in Path(f"/proc/{each}/task").glob("*/children"):
                found += map(int, file.read_text().split())
    ends = []
    for each in found:
        with contextlib.suppress(OSError):
            ends.append(os.pidfd_open(each))
            os.kill(each, signal.SIGKILL)
    for end in ends:
        select.select([end], [], [])
        os.close(end)


class Child:
    """A forked child, and the connection to the caller that it stands in for."""

    def __init__(self, caller):
        self.caller = caller
        message, received, _, _ = socket.recv_fds(caller, 2**20, 64)
        self.pid = os.fork()
        if not self.pid:
            become(json.loads(message), received)
        for each in received:
            os.close(each)
        self.end = os.pidfd_open(self.pid)

    def hear_caller(self):
        """A caller sends only the signals that it gets."""
        if number := self.caller.recv(1):
            os.kill(self.pid, number[0])
        else:
            kill_with_descendants(self.pid)

    def report_end(self):
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with self.caller, contextlib.suppress(OSError):
            self.caller.send(str(code).encode())
        os.close(self.end)


def serve(listener):
    """Serves until its standard input is written to or closed."""
    children = []
    while True:
        files = [each for child in children for each in (child.caller, child.end)]
        ready, _, _ = select.select([sys.stdin, listener, *files], [], [])
        if sys.stdin in ready:
            break
        for child in list(children):
            if child.end in ready:
                child.report_end()
                children.remove(child)
            elif child.caller in ready:
                child.hear_caller()
        if listener in ready:
            children.append(Child(listener.accept()[0]))
    for child in children:
        kill_with_descendants(child.pid)
    os._exit(0)


gc.disable()
torch = importlib.import_module("torch")
for name in PRELOADED:
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
with contextlib.suppress(TypeError):  # Older versions take no device.
    # Inductor's first compile traces its patterns, for half a second. Only fake tensors are used.
    sys.modules["torch._inductor.fx_passes.joint_graph"].lazy_init(torch.device("cpu"))
# To log how long its guards take, each compile first writes 32 MB to empty the CPU's caches.
sys.modules["torch._dynamo.guards"].profile_guard_manager = lambda *_: 0.0
OUR_MODULES = import_ours_aside()
gc.freeze()
FROZEN = gc.get_freeze_count()
gc.enable()
serve(socket.socket(fileno=int(sys.argv[1])))
