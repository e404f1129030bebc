"""`export --kernel`, on the C++ kernels that Inductor generates for the CPU."""

import base64
import zlib

import pytest
import torch

from compiletui.profiling.capture.tasks.kernels import arguments
from tests.support import recorded, write_file


def rebuilt(described):
    def real(name, dtype):
        raw = bytearray(zlib.decompress(base64.b64decode(described.data[name])))
        return torch.frombuffer(raw, dtype=dtype)

    scope = {"torch": torch, "DEVICE": "cpu", "real": real}
    exec("\n".join(described.lines), scope)
    return scope


def test_arguments_keep_layouts_and_aliases_and_their_values_only_if_asked():
    data_set, weights = torch.arange(1, 10_000), torch.full((8, 6), -7.0, dtype=torch.bfloat16)
    given = {
        "in_ptr0": data_set[1003:1015].view(3, 4).t(),
        "in_ptr1": weights[:, :3],
        "in_out_ptr0": weights[:, 3:],
        "in_ptr2": torch.empty(0, 4, dtype=torch.int64),
        "out_ptr0": torch.full((5,), 99),
        "ks0": 12,
    }
    described = arguments.describe([*given, "XBLOCK"], [*given.values()], real_data=False)
    made = rebuilt(described)
    assert (described.names, made["ks0"]) == ([*given], 12)
    for name, tensor in list(given.items())[:-1]:
        assert (made[name].shape, made[name].stride()) == (tensor.shape, tensor.stride())
        assert made[name].dtype == tensor.dtype
    assert not torch.equal(made["in_ptr0"], given["in_ptr0"])
    assert made["in_out_ptr0"].data_ptr() - made["in_ptr1"].data_ptr() == 6
    assert made["in_ptr1"].min() >= 0
    assert not made["out_ptr0"].any()
    assert (described.carries, described.changed) == ([], ["buffer1"])

    described = arguments.describe([*given], [*given.values()], real_data=True)
    made = rebuilt(described)
    assert all(torch.equal(made[name], given[name]) for name in ("in_ptr0", "in_ptr1"))
    assert made["buffer0"].count_nonzero() == 12
    assert "in_ptr1 (bfloat16 [8, 3])" in described.carries


def test_random_indices_keep_their_range_and_how_many_are_distinct():
    indices = torch.randint(5, 2**20, (5000,), generator=torch.Generator().manual_seed(0))
    described = arguments.describe(["in_ptr0"], [indices], real_data=False)
    made = rebuilt(described)["in_ptr0"]
    assert not described.carries
    assert indices.min() <= made.min() < made.max() <= indices.max()
    assert len(made.unique()) == len(indices.unique()) < len(indices)


@pytest.mark.usefixtures("warm")
def test_a_kernel_becomes_a_script_that_has_been_run(command, sweep, tmp_path):
    model = write_file(
        tmp_path / "model.py",
        """
        def workload():
            table = torch.randn(50, 8)
            return lambda rows: table[rows].sin(), (torch.randint(0, 50, (32,)),)
        """,
    )
    run, out = sweep(f"{model}:workload", backends=["inductor"]), tmp_path / "kernel.py"
    code, _, said = command("export", run.folder.path, "--kernel", "sin", "-o", out)
    assert code == 0, said
    assert "The script ran" in said
    assert "Its tensors are random" in said
    script = out.read_text()
    assert "DATA" not in script
    assert "compiletui" not in script
    assert str(tmp_path) not in script

    code, _, said = command("inspect", run.folder.path, "--kernel", "sin")
    assert (code, "ran on the CPU" in said) == (2, True)


@pytest.mark.parametrize(
    ("flags", "name", "words"),
    [
        (["-b", "eager", "--kernel", "cos"], "k.py", "ATen or a library"),
        (["-b", "inductor", "--kernel", "triton"], "k.json", "must end in .py"),
        (["-b", "inductor", "--kernel", "triton"], "k.py", "another machine"),
        (["-b", "inductor", "--kernel", "nothing"], "k.py", "unknown kernel"),
    ],
)
def test_a_script_that_cannot_be_made_is_not_written(command, tmp_path, flags, name, words):
    path = recorded("pointwise").folder.path
    code, _, said = command("export", path, *flags, "-o", tmp_path / name)
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert words in said
