"""Scripts written in the ordinary way for well-known libraries, recorded unmodified."""

import importlib.util
from pathlib import Path

import pytest

from tests.record.checks import verdict_row, view


@pytest.mark.parametrize(
    ("script", "library", "step", "model_file"),
    [
        ("hf_trainer.py", "accelerate", "AdamW.step()", "modeling_llama.py"),
        ("lightning_fit.py", "lightning", "AdamW.step()", "lightning_fit.py"),
        ("timm_amp.py", "timm", "AdamW.step()", "vision_transformer.py"),
        ("generate.py", "transformers", "one call of LlamaForCausalLM", "modeling_llama.py"),
    ],
)
def test_it_gets_a_verdict_a_check_and_lines(record_warm, script, library, step, model_file):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    run = record_warm(f"python {script}")
    row = verdict_row(run, "dynamo-eager")
    assert step in run.plan.script.step
    assert (row["check"], row["graph_nodes"] > 0) == ("passed", True)
    lines = view(run, "lines").frame
    in_model = lines[lines["file"].fillna("").str.endswith(model_file)]
    assert (in_model[["before_us", "after_us"]].sum() > 0).all()
    # Operators are counted, and not their time, which a loaded machine would distort.
    assert (
        lines["before_kernels"][lines["file"].notna()].sum() > 0.9 * lines["before_kernels"].sum()
    )
    assert not Path("final").exists()
