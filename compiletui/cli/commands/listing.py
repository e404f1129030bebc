"""`compiletui list`"""

from typing import Annotated, Literal

from typer import Argument

from compiletui.cli import options
from compiletui.cli.output import print_view


def list_things(
    what: Annotated[
        Literal["workloads", "suites", "backends", "devices", "runs"],
        Argument(case_sensitive=False),
    ],
    device: options.Device = None,
    python: options.Python = None,
    format_name: options.Format = "table",
) -> None:
    """List the workloads, suites, backends, devices or saved runs."""
    from compiletui.profiling.runs import devices
    from compiletui.profiling.runs.runner import Runner
    from compiletui.profiling.views import listings

    known = {"workloads": listings.workloads, "suites": listings.suites, "runs": listings.runs}
    if what in known:
        return print_view(known[what](), format_name)
    with Runner(python) as runner:
        probe = runner.probe()
    if what == "devices":
        return print_view(listings.device_list(probe), format_name)
    return print_view(listings.backends(probe, devices.choose(device, probe)), format_name)
