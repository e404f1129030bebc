"""The small workloads that the `overhead`, `cse` and `operators` suites are made of."""

from dataclasses import replace

from compiletui.workloads.entry import Workload, count
from compiletui.workloads.parameters import UNIVERSAL, Mode

TINY_MODULE = Workload(
    "tiny-module",
    "sum(parameter * x + buffer) on one element: all overhead and no work",
    "basic",
    "layers:tiny_module",
)

CSE = tuple(
    Workload(
        f"cse/{case}",
        description,
        "cse",
        "cse:build",
        (count("n", 2**20, "Floats in x"),),
        {"case": case},
    )
    for case, description in {
        "f1": "cos(cos(x)): nothing to eliminate",
        "fsum": "Four separate sums of x, added",
        "fconcat": "Two separate cat(x, x), added",
        "fsum2": "A sum of x, with 30 more added one by one",
        "fsummulti": "3 rounds of adding a sum of x, then multiplying by another",
        "fsummulti2": "30 rounds of adding a sum of x, then multiplying by another",
        "fcos": "cos(x) added 3 times",
        "fcos2": "cos(x) added 30 times",
    }.items()
)


def _operator(case: str, description: str, mode: Mode | None = None) -> Workload:
    parameters = [
        count("n", 512, "Rows and columns of an operand"),
        replace(UNIVERSAL["threads"], default=1),
    ]
    if mode:
        parameters.append(replace(UNIVERSAL["mode"], default=mode.value))
    return Workload(
        f"ops/{case}",
        description,
        "ops",
        "operators:build",
        tuple(parameters),
        {"case": case},
        exact_strides=True,
    )


ADDITIONS = (
    _operator("add", "a + b, both n x n"),
    _operator("broadcast-scalar", "a + b, with b of one element"),
    _operator("broadcast-column", "a + b, with b of n x 1"),
    _operator("broadcast-outer", "n x 1 plus 1 x n"),
    _operator("inplace", "a += b, with b of n x 1"),
    _operator("out", "a + b with out="),
    _operator("transposed-one", "a + b, with b transposed"),
    _operator("transposed-both", "a + b, both transposed"),
    _operator("sliced-one", "a + b, with a sliced from (n+1, n+1, 2)"),
    _operator("sliced-both", "a + b, both sliced from (n, n, 2)"),
    _operator("out-strided", "a + b with out= sliced from (n+1, n+1, 2)"),
    _operator("out-float64", "a + b in float32 with a float64 out="),
    _operator("broadcast-4d", "(1, 32, 32, 2) plus (n, 1, 1, 2)"),
    _operator("float32-float64", "float32 plus float64"),
    _operator("int32-int64", "int32 plus int64"),
    _operator("int32-int16", "int32 plus int16"),
    _operator("float32-int32", "float32 plus int32"),
    _operator("float64-int64", "float64 plus int64"),
)

FUSIONS = (
    _operator("addnorm", "(a + b - mean) / std"),
    _operator("addnorm-out", "(a + b - mean) / std into out=, which eager does in three passes"),
    _operator("addnorm-backward", "(a + b - mean) / std, and backward to b alone", Mode.TRAIN),
)
