"""Turns a request into a plan: validates every name and value, and expands sweeps into cells."""

import itertools
import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from compiletui import spelling
from compiletui.errors import UsageError, unknown_name
from compiletui.paths import expanded
from compiletui.profiling import backends
from compiletui.profiling.backends import AS_WRITTEN, EAGER, BackendSpec
from compiletui.profiling.records.environment import Probe
from compiletui.profiling.records.plan import FORMAT, CellPlan, Plan, Settings, with_cells
from compiletui.profiling.runs import devices
from compiletui.profiling.runs.request import Request, split_values
from compiletui.workloads import catalogue, files, live
from compiletui.workloads.parameters import UNIVERSAL, Parameter, Value
from compiletui.workloads.suites import SUITES, Suite

MAX_CELLS = 20_000
"""Far above any real sweep: at a few seconds a cell, this many take a day."""

_MAX_JOBS = 12
_BYTES_PER_JOB = 4 * 2**30


def check(request: Request) -> None:
    """Raises for any mistake in the request that can be found without importing torch."""
    names = _as_suite(request).workloads
    for name in (*names, *(BackendSpec.parse(text).name for text in request.backends)):
        if files.is_file(name):
            files.locate(name)
        elif live.is_live(name) and not request.objects:
            raise UsageError(
                f"{name} stands for objects in a Python process; there, pass them as "
                "(model, inputs) to compiletui.run or compiletui.tune"
            )
    if not user_files(request):
        _combinations(request, Probe(), "cpu")
    if request.timeout_s is not None and not request.timeout_s > 0:
        raise UsageError("--timeout must be above 0")
    if request.jobs is not None and request.jobs < 1:
        raise UsageError("--jobs must be at least 1")


def user_files(request: Request) -> tuple[str, ...]:
    """The workloads in users' files. Only the runner can import them to read their parameters."""
    own = (name for name in _workload_names(request) if catalogue.find(name) is None)
    return tuple(name for name in own if not live.is_live(name))


def parameters_of(workload: str, probe: Probe) -> dict[str, Parameter]:
    """The workload's own parameters. Those of a file that cannot be imported are unknown."""
    if built_in := catalogue.find(workload):
        return {parameter.name: parameter for parameter in built_in.parameters}
    signature = probe.signatures.get(workload)
    return {parameter.name: parameter for parameter in signature.parameters} if signature else {}


def make_plan(request: Request, probe: Probe) -> Plan:
    experiment = _as_suite(request)
    device = devices.choose(request.device, probe)
    chosen = backend_names(experiment.backends, probe)
    named = named_backends(request.backends, probe)
    wanted: list[CellPlan] = []
    for workload, params in _combinations(request, probe, device):
        others = [name for name, used in experiment.also_against.items() if workload in used]
        wanted += (
            CellPlan("", workload, params, backend, device, backend in named)
            for backend in dict.fromkeys((EAGER, *chosen, *others))
        )
    _require_few_enough(len(wanted))
    run_id, created = new_id_and_date()
    return Plan(
        format=FORMAT,
        id=run_id,
        created=created,
        cells=with_cells((), wanted),
        settings=_settings(request, experiment, probe),
        command=request.command(),
        directory=str(Path.cwd()),
        python=request.python,
        launcher=request.launcher,
        suite=experiment.name or None,
        also_against=tuple(experiment.also_against),
        objects=request.objects,
    )


def again(plan: Plan) -> Plan:
    """A copy of the plan with a new id and date, for running the same cells again."""
    run_id, created = new_id_and_date()
    # The code may have lost its compile calls since. If it has not, `as-written` joins again.
    kept = (cell for cell in plan.cells if cell.named or cell.backend != AS_WRITTEN)
    return replace(plan, cells=with_cells((), kept), format=FORMAT, id=run_id, created=created)


def new_id_and_date() -> tuple[str, str]:
    now = datetime.now(UTC)
    run_id = f"{now.astimezone():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return run_id, now.isoformat(timespec="milliseconds")


def backend_names(texts: Iterable[str], probe: Probe) -> tuple[str, ...]:
    """Validates the backends, normalises their spelling, and expands `all`."""
    known = list(dict.fromkeys(itertools.chain(backends.CATALOGUE, *probe.backends.values())))
    names = []
    for text in texts:
        if _is_all(text):
            # That one joins a run by itself, if the code has compile calls.
            names += [name for name in known if name != AS_WRITTEN]
            continue
        choice = BackendSpec.parse(text)
        options = {
            spelling.respell(k, probe.inductor_options): v for k, v in choice.options.items()
        }
        choice = BackendSpec(spelling.respell(choice.name, known), options)
        if choice.name not in known and not files.is_file(choice.name):
            raise unknown_name("backend", choice.name, known)
        choice.require_known(probe.inductor_options)
        names.append(str(choice))
    return tuple(dict.fromkeys(names))


def named_backends(texts: Sequence[str], probe: Probe) -> tuple[str, ...]:
    """The backends that must be available. With `all`, none has to be."""
    return () if any(map(_is_all, texts)) else backend_names(texts, probe)


def _is_all(backend: str) -> bool:
    return spelling.fold(backend) == "all"


def _workload_names(request: Request) -> tuple[str, ...]:
    """The workloads in their usual spelling. Commas separate them, unless a file is so named."""
    names: list[str] = []
    for text in request.workloads:
        file = expanded(text.rpartition(":")[0] or text)
        if file.is_file():
            names.append(text)
        else:
            names += split_values([text]) or [text]
    return tuple(dict.fromkeys(map(_usual_spelling, names)))


def _usual_spelling(workload: str) -> str:
    built_in = catalogue.find(workload)
    return built_in.name if built_in else workload


def _require_few_enough(cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(
            f"this asks for at least {cells:,} cells, and a run takes at most {MAX_CELLS:,}; "
            "sweep fewer values, or split it into several runs"
        )


def _as_suite(request: Request) -> Suite:
    """The suite that the request names, or one made of its workloads, with its options applied."""
    if request.suite is None:
        if not request.workloads:
            raise UsageError("name a workload or a --suite; `compiletui list workloads` has them")
        base = Suite("", "", _workload_names(request), backends.DEFAULT)
    elif request.workloads:
        raise UsageError("give workloads or a --suite, not both")
    else:
        base = SUITES[spelling.choose("suite", request.suite, SUITES)]
    if request.backends:
        base = replace(base, backends=request.backends, also_against={})
    typed = {spelling.fold(name) for name in request.params}
    kept = {name: texts for name, texts in base.params.items() if spelling.fold(name) not in typed}
    return replace(base, params={**kept, **request.params})


def _combinations(
    request: Request, probe: Probe, device: str
) -> list[tuple[str, dict[str, Value]]]:
    """Every pair of a workload and a set of parameter values that the request asks for."""
    experiment = _as_suite(request)
    own = {name: parameters_of(name, probe) for name in experiment.workloads}
    # The parameters of a file that cannot be imported are unknown, and its cells will say why.
    if not any(signature.error for signature in probe.signatures.values()):
        _require_known(experiment.params, itertools.chain(*own.values(), UNIVERSAL))
    sweeps = {name: _values(name, own[name], experiment.params, device) for name in own}
    combinations = sum(math.prod(map(len, values.values())) for values in sweeps.values())
    _require_few_enough(combinations * len({EAGER, *experiment.backends}))
    found = []
    for workload, values in sweeps.items():
        for row in itertools.product(*values.values()):
            found.append((workload, dict(zip(values, row, strict=True))))
    return found


def _require_known(typed: Iterable[str], parameters: Iterable[str]) -> None:
    known = dict.fromkeys(parameters)
    folded = set(map(spelling.fold, known))
    for name in typed:
        if spelling.fold(name) not in folded:
            raise unknown_name("parameter", name, known)


def _values(
    workload: str, own: dict[str, Parameter], typed: Mapping[str, Sequence[str]], device: str
) -> dict[str, list[Value]]:
    """The values that each of one workload's parameters takes, with defaults filled in."""
    parameters = own | {name: each for name, each in UNIVERSAL.items() if name not in own}
    given: dict[str, list[str]] = {}
    for name, texts in typed.items():
        given.setdefault(spelling.respell(name, parameters), []).extend(texts)
    values: dict[str, list[Value]] = {}
    for name, parameter in parameters.items():
        if name in given:
            values[name] = list(dict.fromkeys(map(parameter.parse, given[name])))
        elif parameter.required:
            raise UsageError(f"{workload} needs a value for {name}: add -p {name}=VALUE")
        elif name in own or name == "mode":
            values[name] = [parameter.default_on(device)]
    return values


def _settings(request: Request, experiment: Suite, probe: Probe) -> Settings:
    defaults = Settings()
    cpu = probe.environment.device("cpu") if probe.environment else None
    fitting_jobs = min(cpu.processors, cpu.memory_bytes // _BYTES_PER_JOB) if cpu else 1
    return Settings(
        timeout_s=request.timeout_s or defaults.timeout_s,
        jobs=request.jobs or max(1, min(fitting_jobs, _MAX_JOBS)),
        profile=request.profile,
        cold=request.cold,
        timing_s=request.timing_s or experiment.timing_s or defaults.timing_s,
    )
