"""A workload that calls transformers' `generate`."""

import pytest

from compiletui.profiling.analysis import findings
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.findings import scope
from compiletui.profiling.analysis.findings.finding import Evidence
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind
from compiletui.profiling.records.plan import CellPlan
from tests.capture.backends.in_process import compile_and_check
from tests.recorders import shared_recorder
from tests.support import write_file

GENERATE = """
def workload(cache="dynamic"):
    import transformers
    config = transformers.LlamaConfig(
        hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2,
        vocab_size=32)
    model = transformers.LlamaForCausalLM(config)
    options = dict(max_new_tokens=5, min_new_tokens=5, do_sample=False, pad_token_id=0)
    ask = lambda ids: model.generate(ids, cache_implementation=cache, **options)
    return ask, torch.randint(3, 32, (1, 4))
"""


class CompiledOnly(Profile):
    """A cell of which only the compiler's events are known."""

    name = title = "inductor"
    plan = CellPlan("0", "model.py", {}, "inductor+dynamic=true", "cpu")
    has_trace = False
    compilation = Compilation(
        1,
        dynamo=True,
        events=(
            CompileEvent(EventKind.GRAPH, "generate", "transformers/generation/utils.py", 1),
            CompileEvent(EventKind.BREAK, "branching", "transformers/generation/utils.py", 2),
            CompileEvent(EventKind.RECOMPILE, "len(args)", "transformers/utils/generic.py", 3),
            CompileEvent(EventKind.BREAK, "print", "/home/me/model.py", 4),
        ),
    )

    def load_trace(self):
        raise NotImplementedError


def test_breaks_inside_generate_become_one_piece_of_advice():
    profile = CompiledOnly()
    ours, own = findings.find(Evidence(Comparison(profile, profile)))
    assert str(ours.candidate.backend) == "inductor+dynamic=true+scope=model"
    assert own.location.file == "/home/me/model.py"
    assert [notice.code for notice in scope.warnings(profile)] == ["compiled-generate"]


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_the_model_inside_generate_compiles_without_breaks(cache, tmp_path):
    pytest.importorskip("transformers")
    file, log = write_file(tmp_path / "chat.py", GENERATE), shared_recorder().compile_log
    compile_and_check(str(file), "dynamo-eager+scope=model", cache=cache)
    kinds = [event.kind for event in log.events()]
    assert EventKind.GRAPH in kinds
    assert EventKind.BREAK not in kinds
