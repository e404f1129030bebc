"""`compiletui doctor`"""

from compiletui.cli import options
from compiletui.cli.output import print_data, print_view, say, terminal_width


def doctor(
    device: options.Device = None,
    python: options.Python = None,
    format_name: options.Format = "table",
) -> None:
    """Test the GPU, the profiler, the compilers and each backend, and say how to fix what fails."""
    from compiletui.profiling.backends import AS_WRITTEN
    from compiletui.profiling.runs import devices
    from compiletui.profiling.runs.runner import Runner
    from compiletui.profiling.views import checkup

    with Runner(python) as runner:
        probe = runner.probe()
        # Diagnosing an unusable GPU is this command's job, so carry on with the CPU.
        chosen = "cpu" if probe.gpu_error else devices.choose(device, probe)
        backends = tuple(b for b in probe.backends[chosen.partition(":")[0]] if b != AS_WRITTEN)
        say(f"trying the toolchain and {len(backends)} backends on {chosen}; allow a minute")
        found = runner.examine(chosen, backends)
    if format_name == "table" and (width := terminal_width()):
        print_data(checkup.as_text(found, width))
    else:
        print_view(checkup.doctor(found), format_name)
