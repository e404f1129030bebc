import pytest

from compiletui.errors import CompiletuiError
from compiletui.profiling.records.environment import Device, Environment, Probe, Signature
from compiletui.profiling.runs import planning
from compiletui.profiling.runs.request import Request, parse_assignments
from compiletui.workloads.parameters import Parameter

CPU = Device("cpu", "A processor", 2**36, 8)
GPU = Device("cuda:0", "A GPU", 2**36, 100)


def plan(*workloads, devices=(CPU,), signatures=None, params=(), **choices):
    environment = Environment("3.11", "2.11", "Linux", devices)
    request = Request(workloads, params=parse_assignments(params), **choices)
    return planning.make_plan(request, Probe(environment, signatures=signatures or {}))


def test_values_sweep_and_eager_is_always_there():
    cells = plan("resnet18", params=["batch=1,16", "batch=1"], backends=("aot_eager",)).cells
    assert [(c.params["batch"], c.backend, c.named) for c in cells] == [
        (1, "eager", False),
        (1, "aot_eager", True),
        (16, "eager", False),
        (16, "aot_eager", True),
    ]
    assert len({cell.id for cell in cells}) == 4


def test_a_parameter_goes_to_the_workloads_that_have_it():
    cells = plan("pointwise", "resnet18", params=["batch=4", "matmul=tf32"]).cells
    assert cells[0].params == {"n": 2**20, "mode": "inference", "matmul": "high"}
    assert cells[-1].params["batch"] == 4


def test_a_gpu_is_the_default_and_gets_the_full_size():
    cell = plan("pointwise", devices=(GPU, CPU)).cells[0]
    assert (cell.device, cell.params["n"]) == ("cuda:0", 2**24)


@pytest.mark.parametrize(
    ("default", "text", "value"),
    [
        (1, "7", 7),
        (0.5, "2", 2.0),
        (False, "true", True),
        ("a", "12", "12"),
        ((1, 2), "8x3x224", (8, 3, 224)),
        (None, "1e-3", 0.001),
        (None, "none", None),
    ],
)
def test_a_value_takes_the_type_of_its_default(default, text, value):
    parsed = Parameter("p", default).parse(text)
    assert (parsed, type(parsed)) == (value, type(value))


def test_a_files_own_parameter_overrides_the_universal_one():
    signatures = {"m.py": Signature((Parameter("dtype", "int8"),))}
    assert (
        plan("m.py", signatures=signatures, params=["dtype=int4"]).cells[0].params["dtype"]
        == "int4"
    )


@pytest.mark.parametrize(
    ("workloads", "choices", "message"),
    [
        (["resnet81"], {}, "did you mean 'resnet18'"),
        (["pointwise"], {"backends": ("inducter",)}, "did you mean 'inductor'"),
        (["resnet18"], {"params": ["bacth=2"]}, "did you mean 'batch'"),
        (["resnet18"], {"params": ["batch=two"]}, "batch takes a whole number, not 'two'"),
        (["resnet18"], {"params": ["batch=0"]}, "at least 1"),
        (["resnet18"], {"params": ["batch"]}, "NAME=VALUE"),
        (["resnet18"], {"params": ["batch=1,size=2"]}, "use -p twice"),
        (["resnet18"], {"params": ["mode=trian"]}, "did you mean 'train'"),
        (["pointwise"], {"device": "cuda:3"}, "no device 'cuda:3'"),
        ([], {"suite": "mdoes"}, "did you mean 'modes'"),
        (["pointwise"], {"suite": "modes"}, "not both"),
        ([], {}, "name a workload"),
    ],
)
def test_a_bad_request_names_its_cause(workloads, choices, message):
    with pytest.raises(CompiletuiError, match=message):
        plan(*workloads, **choices)


def test_a_parameter_without_a_default_must_be_given():
    signatures = {"m.py": Signature((Parameter("width", 0, required=True),))}
    with pytest.raises(CompiletuiError, match="-p width=VALUE"):
        plan("m.py", signatures=signatures)
