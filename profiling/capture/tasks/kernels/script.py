"""The text of a script that runs and times one generated kernel."""

import platform
import textwrap

import torch

from compiletui.profiling.capture.hooks.kernels import calls
from compiletui.profiling.capture.hooks.kernels.calls import GeneratedKernel
from compiletui.profiling.capture.tasks.kernels.arguments import Arguments
from compiletui.profiling.masking import code

_SCRIPT = '''\
"""Runs and times {name}, a kernel that Inductor generated.

{about}
"""

{standard_imports}

import torch
{imports}

DEVICE = torch.device("{device}")
{setup}
{settings}

async_compile = AsyncCompile()
{definition}
async_compile.wait(globals())


def arguments():
    """The kernel's arguments, and the buffers among them that it both reads and writes."""
    torch.manual_seed(0)
{lines}
    return [{names}], [{changed}]


{timing}

def main():
    args, changed = arguments()
    originals = [buffer.clone() for buffer in changed]

    def reset():
        for buffer, original in zip(changed, originals):
            buffer.copy_(original)

    times = times_us({name}, args, reset)
    median = statistics.median(times)
    print(f"median {{median:.2f}} us, min {{min(times):.2f}} us, over {{len(times)}} calls")

{data}
if __name__ == "__main__":
    main()
'''
_TIME_CPP = '''\
def times_us(kernel, args, reset):
    """Wall time on the CPU, for about a second."""
    times, deadline = [], time.monotonic() + 1
    while len(times) < 10 or (len(times) < 1000 and time.monotonic() < deadline):
        reset()
        began = time.perf_counter_ns()
        kernel(*args)
        times.append((time.perf_counter_ns() - began) / 1e3)
    return times[3:]
'''
_TIME_TRITON = '''\
def settings_of(launcher):
    found = launcher.config
    return found.kwargs | dict(num_warps=found.num_warps, num_stages=found.num_stages)


def times_us(kernel, args, reset):
    """GPU time, as the profiler sees it. Inputs that fit in the L2 cache stay there."""
    measured = {chosen}
    same = [launcher for launcher in kernel.launchers if settings_of(launcher) == measured]
    kernel.launchers = same or kernel.launchers  # Delete this line to let autotuning choose again.

    def run(count):
        for _ in range(count):
            reset()
            kernel.run(*args, stream={stream})
        torch.cuda.synchronize()

    run(10)
    print("launched with", settings_of(kernel.launchers[0]))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run(100)
    on_gpu = [event for event in profile.events() if event.device_type.name == "CUDA"]
    return [event.device_time for event in on_gpu if event.name.startswith(kernel.fn.__name__)]
'''
_DATA = """
def real(name, dtype):
    raw = bytearray(zlib.decompress(base64.b64decode(DATA[name])))
    return torch.frombuffer(raw, dtype=dtype).to(DEVICE, copy=True)


DATA = {{
{entries}}}

"""


def script_of(kernel: GeneratedKernel, arguments: Arguments, device: torch.device) -> str:
    modules = ["statistics"]
    settings: dict[str, object] = {"compile_threads": 1}
    if kernel.is_triton:
        setup = "torch.cuda.set_device(DEVICE)"
        timing = _TIME_TRITON.format(chosen=kernel.launch_settings, stream=calls.STREAM)
    else:
        setup, timing = f"torch.set_num_threads({torch.get_num_threads()})", _TIME_CPP
        modules.append("time")
        settings |= kernel.settings
    if arguments.data:
        modules += ["base64", "zlib"]
    entries = "".join(
        f'    "{name}": """\n{text}\n    """,\n' for name, text in arguments.data.items()
    )
    return _SCRIPT.format(
        name=kernel.name,
        about=_about(arguments, device),
        standard_imports="\n".join(f"import {name}" for name in sorted(modules)),
        imports=calls.IMPORTS,
        device=device,
        setup=setup,
        settings="\n".join(f"config.{name} = {value!r}" for name, value in settings.items()),
        definition=code.masked_generated_code(kernel.definition),
        lines=textwrap.indent("\n".join(arguments.lines), " " * 4),
        names=", ".join(arguments.names),
        changed=", ".join(arguments.changed),
        timing=timing,
        data=_DATA.format(entries=entries) if entries else "",
    )


def _about(arguments: Arguments, device: torch.device) -> str:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    made = (
        f"It needs only torch, and was made with torch {torch.__version__} and Python "
        f"{platform.python_version()} on {hardware}. Shapes and strides are those of a real call."
    )
    data = "Its tensors are random. The kernel's code holds your model's sizes and constants."
    if arguments.carries:
        data = f"IT CARRIES REAL VALUES from the model or its data: {', '.join(arguments.carries)}."
    return "\n\n".join(textwrap.fill(text, 96) for text in (made, data))
