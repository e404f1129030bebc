"""`compiletui doctor`"""

from dataclasses import replace

from compiletui.cli import options
from compiletui.cli.output import print_data, print_view, say, terminal_width


def doctor(
    device: options.Device = None,
    python: options.Python = None,
    format_name: options.Format = "table",
) -> None:
    """Test the scratch layer, the GPU, the profiler, the compilers and each backend.

    Each is tested by using it. It is ok, unavailable (not installed, or it does not apply here) or
    failed (installed, but broken), with what to do. The exit code is 0 whatever is found.
    """
    from compiletui.folders import cache_folder
    from compiletui.profiling.backends import AS_WRITTEN
    from compiletui.profiling.runs import devices
    from compiletui.profiling.runs.runner import Runner
    from compiletui.profiling.scratch import choosing
    from compiletui.profiling.views import checkup

    with Runner(python) as runner:
        probe = runner.probe()
        # Diagnosing an unusable GPU is this command's job, so carry on with the CPU.
        chosen = "cpu" if probe.gpu_error else devices.choose(device, probe)
        device_type = chosen.partition(":")[0]
        backends = [name for name in probe.backends[device_type] if name != AS_WRITTEN]
        say(f"trying the toolchain and {len(backends)} backends on {chosen}; allow a minute")
        found = runner.examine(chosen, backends)
    found = replace(found, results={"scratch": choosing.examine(cache_folder()), **found.results})
    width = terminal_width()
    if format_name == "table" and width:
        print_data(checkup.as_text(found, width))
    else:
        print_view(checkup.doctor(found), format_name)
