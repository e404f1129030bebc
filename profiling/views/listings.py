"""What there is to choose from."""

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.records.environment import Probe
from compiletui.profiling.runs import devices, store
from compiletui.profiling.views import units
from compiletui.profiling.views.run_state import run_state
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.workloads.catalogue import CATALOGUE
from compiletui.workloads.suites import SUITES

_COLUMNS = (
    Column("name", Kind.TEXT, "name", "What to type."),
    Column("description", Kind.TEXT, "description", "What it is."),
)


def workloads() -> View:
    params = Column("params", Kind.OBJECT, "parameters", "Its own parameters and their defaults.")
    rows: list[dict[str, object]] = [
        {
            "name": workload.name,
            "description": workload.description,
            "params": {parameter.name: parameter.default for parameter in workload.parameters},
        }
        for workload in CATALOGUE.values()
    ]
    caption = "Also torchvision:NAME, timm:NAME, hf:NAME and FILE.py[:FUNCTION]"
    return View.of("workloads", (*_COLUMNS, params), rows, caption)


def suites() -> View:
    rows: list[dict[str, object]] = [
        {"name": suite.name, "description": suite.description} for suite in SUITES.values()
    ]
    return View.of("suites", _COLUMNS, rows, "To run one: compiletui run --suite NAME")


def backends(probe: Probe, device: str) -> View:
    columns = (
        *_COLUMNS,
        Column("available", Kind.FLAG, "available", "Whether it can run on this device."),
        Column("reason", Kind.TEXT, "reason", "Why not, and what to install."),
    )
    rows: list[dict[str, object]] = [
        {
            "name": name,
            "description": BackendSpec(name).backend.description,
            "available": reason is None,
            "reason": reason,
        }
        for name, reason in probe.backends[device.partition(":")[0]].items()
    ]
    return View.of("backends", columns, rows, f"On {device}")


def device_list(probe: Probe) -> View:
    columns = (
        *_COLUMNS,
        Column("memory_bytes", Kind.BYTES, "memory", "All of its memory."),
        Column("free_bytes", Kind.BYTES, "free", "What the driver says is free now."),
        Column("in_use", Kind.FLAG, "in use", "Whether another process is using it."),
    )
    rows: list[dict[str, object]] = [
        {
            "name": device.name,
            "description": device.model,
            "memory_bytes": device.memory_bytes,
            "free_bytes": load.free_bytes if load else None,
            "in_use": not load.idle if load else None,
        }
        for device, load in devices.survey(probe)
    ]
    return View.of("devices", columns, rows, "To choose one: --device NAME")


def runs() -> View:
    columns = (
        *_COLUMNS,
        Column("state", Kind.TEXT, "cells", "How many cells have each status, or a job's state."),
        Column("created", Kind.TEXT, "created", "When it began, in UTC.", brief=False),
        Column("path", Kind.TEXT, "folder", "Where it is kept.", brief=False),
    )
    rows: list[dict[str, object]] = []
    for run in store.saved():
        plan = run.plan
        rows.append(
            {
                "name": plan.id,
                "description": units.printable(plan.command.removeprefix("compiletui run ")),
                "state": run_state(run),
                "created": plan.created,
                "path": str(run.folder.path),
            }
        )
    return View.of("runs", columns, rows, "Your saved runs, newest first")
