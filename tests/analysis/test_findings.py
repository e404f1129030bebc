"""Each finding has a real workload that triggers it, and one that does not.

Those that need a GPU are in test_recorded.py.
"""

import gzip

import pytest

from compiletui.profiling.analysis.findings.wording import recompiles
from compiletui.profiling.records.causes.messages import recompile_cause
from compiletui.profiling.records.compilation import CompileEvent, EventKind
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from tests import staging
from tests.preemption import remove_preemption
from tests.support import cell_of, frame_of, line_of, write_file
from tests.trace.building import document, operator, step

pytestmark = pytest.mark.xdist_group("findings")

CASES = """
    import itertools, time

    def chain(x):
        return (x.sin() + 1).cos() * 2

    def sound():
        return chain, torch.randn(2**21)

    def tiny():
        return chain, torch.randn(1)

    def sizes():
        # Its first kernel is tiny's, which spares a C++ build.
        return chain, [torch.randn(1), torch.randn(2**10)]

    @torch.compiler.disable
    def kept_out(x):
        return x.sin().cos().tanh()

    def partly():
        return lambda x: kept_out(x + 1) * 2, torch.randn(2**18)

    def look_up(table, index):
        return table.lgamma().sinh().erfinv().asinh().tan().cosh().lgamma()[index]

    def recomputed():
        return look_up, (torch.rand(16) + 1, torch.randint(16, (2**17,)))

    def slowing(graph, _):
        calls = itertools.count()
        def run(*inputs):
            time.sleep(next(calls) / 1000)
            return graph(*inputs)
        return run
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("findings") / "cases.py", CASES)


@pytest.fixture(scope="module")
def found(sweep, file):
    names = ("sound", "tiny", "sizes", "partly", "recomputed")
    run = remove_preemption(sweep(*(f"{file}:{name}" for name in names), backends=["inductor"]))

    def found(name, code):
        rows = frame_of(run, "findings", "inductor", name)
        return rows[rows["code"] == code].to_dict("records")

    return found


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("partly", "graph-break", "lambda x: kept_out"),
        ("partly", "eager-fallback", "x.sin().cos().tanh()"),
        ("sizes", "recompile", "def chain"),
        ("recomputed", "slower-fusion", "table.lgamma()"),
    ],
)
def test_a_finding_names_its_line_and_spares_a_sound_workload(found, file, name, code, words):
    (row,) = found(name, code)
    assert (row["file"], row["line"]) == (str(file), line_of(file, words))
    assert found("sound", code) == []


def test_a_tiny_step_is_bound_by_its_wrapper(found):
    assert len(found("tiny", "host-bound")) == 1
    assert found("sound", "host-bound") == []


@pytest.mark.parametrize(
    ("steps_us", "wall_us", "is_bound"),
    [
        pytest.param([(40, 20)] * 5, 20, True, id="tiny"),
        pytest.param([(40, 20)] * 4 + [(40, 4000)], 20, True, id="tiny and preempted"),
        pytest.param([(40, 1000)] * 3 + [(4000, 1000)] * 2, 1000, False, id="sound and preempted"),
        pytest.param([(40, 20)] * 4 + [(40, 5000)], 1020, False, id="one large input"),
    ],
)
def test_a_preempted_step_neither_makes_nor_hides_overhead(steps_us, wall_us, is_bound):
    events = []
    for number, (guards_us, work_us) in enumerate(steps_us):
        start = number * 10_000
        events += [
            step(number, start, guards_us + work_us + 2),
            operator("TorchDynamo Cache Lookup", start + 1, guards_us),
            operator("aten::mm", start + 1 + guards_us, work_us),
        ]
    run = staging.planned(["eager", "inductor"], device="cpu")
    for backend in ("eager", "inductor"):
        staging.put(run, backend, Status.OK, wall_us, eager_us=wall_us)
        cell_of(run, backend).folder.trace.write_bytes(gzip.compress(document(events).encode()))
    codes = frame_of(run, "findings", "inductor")["code"].tolist()
    assert ("host-bound" in codes) == is_bound


def test_changing_sizes_come_with_a_cell_to_try(found):
    (row,) = found("sizes", "recompile")
    assert row["try_backend"] == "inductor+dynamic=true"


@pytest.mark.parametrize(
    ("guard", "words"),
    [
        ("tensor 'x' dtype mismatch. expected Float, actual BFloat16", "Each dtype"),
        ("tensor 'x' stride mismatch at index 0. expected 4, actual 1", "memory layout"),
        ("tensor 'x' rank mismatch. expected 2, actual 1", "number of dimensions"),
        ("tensor 'x' size mismatch at index 0. expected 4, actual 3", "any size"),
        ("tensor 'm.bias' size mismatch at index 0. expected 4, actual 5", "even with dynamic"),
        ("2 <= x.size()[0]", "Pad them"),
        ("tensor 'x' requires_grad mismatch. expected requires_grad=0", "compiles once"),
        ("GLOBAL_STATE changed: grad_mode", "compiles once"),
        ("m.training == True", "compiles once"),
        ("len(fn.__self__._modules) != 2", "Modules with different layers"),
        ("len(l) == 1", "Each length"),
        ("n == 2.5", "number as a tensor"),
        ("hit the recompile limit of 8; new cases run eager: self.step == 7", "number as a tensor"),
        ("n == 'a'", "what that guard tests"),
        ("expected type of 'x' to be <class 'torch.Tensor'>, but found", "what that guard tests"),
    ],
)
def test_the_advice_on_a_recompile_fits_the_guard_that_failed(guard, words):
    event = CompileEvent(EventKind.RECOMPILE, guard, cause=recompile_cause(guard))
    assert words in recompiles.advice(event)


def test_an_erratic_backend_is_noisy(sweep, file):
    backend = f"{file}:slowing"
    run = sweep(f"{file}:tiny", backends=[backend], profile=False)
    assert cell_of(run, backend).state.status == "ok"
    assert "noisy" in frame_of(run, "findings", backend)["code"].tolist()


@pytest.mark.parametrize(
    ("code", "words"), [("throttled", "lower clock"), ("gpu-shared", "quieter")]
)
def test_a_quieter_machine_is_not_advised_against_throttling(code, words):
    run = staging.planned(["eager", "inductor"])
    staging.put(run, "eager", Status.OK, 1000)
    staging.put(run, "inductor", Status.OK, 500, warnings=(Notice(code, "it was disturbed"),))
    (advice,) = frame_of(run, "findings", "inductor")["advice"]
    assert words in advice


def test_a_gpu_cell_that_launched_no_kernel_says_so(command):
    run = staging.planned(["eager"])
    staging.put(run, "eager", Status.OK, 1000)
    events = [step(0, 0, 50), operator("aten::add", 1, 20)]
    cell_of(run, "eager").folder.trace.write_bytes(gzip.compress(document(events).encode()))
    assert "it ran nothing on cuda:0" in command("report", run.folder.path)[2]
