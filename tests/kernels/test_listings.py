"""IR, PTX and SASS of a kernel that Triton really compiles, for a GPU that need not be here."""

import shutil
from dataclasses import replace

import pytest

from compiletui.profiling.capture.hooks.kernels.triton import TunedKernel
from compiletui.profiling.capture.recorder import listings
from compiletui.profiling.records.jobs.kernels import SOURCE_MARK, LaunchConfig, TritonKernels
from compiletui.profiling.runs.run import Run
from tests.gpu import record
from tests.kernels.pages import open_the_kernel
from tests.support import cell_of, recorded
from tests.tui.driving import using

triton = pytest.importorskip("triton")
tl = triton.language

LOAD = "values = tl.load(source + offsets)"
CONFIGS = (
    LaunchConfig({"XBLOCK": 128}, 16, 0, 0, autotune_us=9.0),
    LaunchConfig({"XBLOCK": 256}, 24, 0, 0, autotune_us=7.0, chosen=True),
    LaunchConfig({"XBLOCK": 8192}, 255, 96, 0),
)


@triton.jit
def total(source, target):
    offsets = tl.arange(0, 256)
    values = tl.load(source + offsets)
    tl.store(target, tl.sum(values))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    cache = tmp_path_factory.mktemp("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(cache))
        source = triton.compiler.ASTSource(total, {"source": "*fp32", "target": "*fp32"})
        triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
    (binary,) = cache.rglob("*.cubin")
    return TunedKernel(CONFIGS, False, binary.parent)


@pytest.fixture
def kernel(tuned, monkeypatch):
    monkeypatch.setattr(listings, "_BUDGET_S", 300)
    (kernel,) = listings.of_kernels({("0 forward", "total"): tuned}).kernels
    return kernel


def test_each_form_quotes_the_line_that_an_instruction_comes_from(kernel):
    loads = {"ttir": "tt.load", "ttgir": "tt.load", "ptx": "ld.global", "sass": "LDG"}
    for form, load in loads.items():
        text = kernel.listings[form]
        assert text.partition(load)[0].rpartition(SOURCE_MARK)[2].startswith(LOAD), form
        assert "return a + b" not in text, "that is a line of tl.sum, and not of the kernel"
        assert not [noise for noise in ("loc(", ".loc", ".debug", __file__) if noise in text]


def test_a_kernel_whose_files_are_gone_keeps_its_configs(tuned, tmp_path):
    (tmp_path / "total.cubin").write_text("not a binary")
    (kernel,) = listings.of_kernels({("", "total"): replace(tuned, folder=tmp_path)}).kernels
    assert (kernel.configs, kernel.listings) == (CONFIGS, {})


@pytest.mark.parametrize(("name", "forms"), [("pointwise", 4), ("resnet18", 0)])
def test_only_some_demos_ship_their_listings(kernel, tmp_path, name, forms):
    run = Run(shutil.copytree(recorded("pointwise").folder.path, tmp_path / "run"))
    cell_of(run, "inductor").folder.triton.write(TritonKernels((kernel,)))
    record.publish(run.folder.path, tmp_path / name)
    (shipped,) = cell_of(Run(tmp_path / name), "inductor").folder.triton.read().kernels
    assert (shipped.configs, len(shipped.listings)) == (CONFIGS, forms)


async def test_the_kernels_page_shows_them_beside_the_source(kernel, tmp_path):
    run = Run(shutil.copytree(recorded("pointwise").folder.path, tmp_path / "run"))
    folder = cell_of(run, "inductor").folder
    (site,) = folder.labels.read().sites
    folder.triton.write(TritonKernels((replace(kernel, graph=site.graph, name=site.name),)))
    async with using(run.folder.path, size=(140, 70)) as user:
        await open_the_kernel(user)
        await user.press("4")
        await user.sees("tried 3 launch configs", "XBLOCK=8192", "tt.load")
        assert any("chosen" in line and "XBLOCK=256" in line for line in user.lines)
        assert any(LOAD in line and "tt." in line for line in user.lines)
        await user.press("f f f")
        await user.sees("SASS", "LDG")
        await user.press("?")
        await user.sees("Triton counts local arrays too")
