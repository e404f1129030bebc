"""The search on invented jobs. Nothing here imports torch or waits."""

import math
import random
import statistics
from dataclasses import replace
from pathlib import Path

import pytest

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate, FileEdit
from compiletui.profiling.records.measurements import TensorCheck, TensorOutcome, TensorRole
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Goal
from compiletui.profiling.tuning.search import modules, proposals, schedule
from compiletui.profiling.tuning.search.facts import Measurement, Move, Proposal, Result
from compiletui.profiling.tuning.search.ranking import BASELINE, Ranking
from compiletui.profiling.tuning.search.recipe import (
    AUTOCAST,
    AUTOTUNE,
    CHANNELS_LAST,
    COMPILED_OPTIMIZER,
    COMPILER,
    CUDA_GRAPHS,
    CUDNN_BENCHMARK,
    EAGER_RANDOM,
    FUSED_OPTIMIZER,
    MATMUL,
    SCOPE,
    SKIP,
    STEP_GRAPH,
    Recipe,
)
from tests.tuning.simulation import Simulation, Truth, job, measured, stack, staged_widths

GIB = 2**30
PLANNED_FUSING = Move({FUSED_OPTIMIZER: "adamw-fused"}, 0.05, "it is planned", is_planned=True)
PLANNED_GRAPH = Move({STEP_GRAPH: "step"}, 0.8, "it is planned", is_planned=True)


def recipe(backend, params=None):
    return Recipe.of(Candidate(BackendSpec.parse(backend), params or {}))


def world(compiled, eager=None):
    """`compiled` gives the truth about candidates that have a compiler."""

    def truth(candidate):
        if candidate[COMPILER] != "eager":
            return compiled(candidate)
        return (eager if candidate == BASELINE else None) or Truth(1.0, 0)

    return truth


def large_transformer(candidate):
    """Compiling it whole is slow to do, and slower to run than compiling its blocks."""
    speedup, compile_s = {None: (1.14, 85), "blocks": (1.36, 20)}.get(candidate[SCOPE], (1.39, 24))
    speedup *= 1.05 if candidate[FUSED_OPTIMIZER] else 1
    return Truth(speedup, compile_s * (4 if candidate[AUTOTUNE] else 1))


@pytest.mark.parametrize("side_by_side", [1, 2, 4])
@pytest.mark.parametrize("slowness", [1, 1.4])
@pytest.mark.parametrize("plan", [(), (PLANNED_FUSING,)])
def test_a_large_transformer_reaches_its_best_recipe_within_the_default_budget(
    side_by_side, slowness, plan
):
    def truth(candidate):
        if candidate[COMPILER] == "eager":
            return Truth(1.04 if candidate[FUSED_OPTIMIZER] else 1, 0, facts={"hints": plan})
        found = large_transformer(candidate)
        return Truth(found.speedup, found.compile_s * slowness)

    classes = stack(22, parts=[f"Part{n}" for n in range(13)])
    tuned = job(classes, optimizer="adamw", side_by_side=side_by_side)
    search = Simulation(tuned, truth, building_s=12 * slowness, measuring_s=16).run(300, 25)
    winner = search.ranking.winner
    assert winner.candidate.title == "blocks and loss, fused AdamW"
    assert winner.repeats
    assert "whole model" not in search.waves[1], "a slow compile must not delay the first answer"


def windowed_transformer(compile_s=123, can_capture=True):
    """Swin-T as it was measured: 101 ms, 17.9 ms as one graph, and 12.9 ms compiled in 123 s.

    Its other figures are invented. Checking Inductor's own random numbers compiles it twice.
    """

    def truth(candidate):
        is_compiled = candidate[COMPILER] != "eager"
        seconds = compile_s * (1 if candidate[EAGER_RANDOM] else 2) if is_compiled else 0
        if candidate[STEP_GRAPH] and not can_capture:
            return Truth(compile_s=seconds, status=Status.FAILED)
        gpu_ms = (12.9 if is_compiled else 17.9) + (0 if candidate[FUSED_OPTIMIZER] else 1)
        gpu_ms += 0.5 if is_compiled and candidate[SCOPE] else 0
        host_ms = (55 if is_compiled else 98) + (0 if candidate[FUSED_OPTIMIZER] else 3)
        wall_ms = gpu_ms if candidate[STEP_GRAPH] or candidate[CUDA_GRAPHS] else host_ms
        facts = {"idle_share": 1 - gpu_ms / wall_ms}
        if candidate == BASELINE:
            facts["hints"] = (PLANNED_GRAPH, PLANNED_FUSING)
        return Truth(101 / wall_ms, seconds, facts=facts)

    return truth


def tune_windowed(budget_s, side_by_side=4, **world):
    tuned = job(**staged_widths(), optimizer="adamw", draws=True, side_by_side=side_by_side)
    search = Simulation(tuned, windowed_transformer(**world), building_s=5, measuring_s=10)
    return search.run(budget_s, start_s=25)


@pytest.mark.parametrize("side_by_side", [1, 2, 4])
@pytest.mark.parametrize("compile_s", [60, 123, 160])
def test_a_cpu_bound_model_that_is_slow_to_compile_gets_one_compile_with_the_cheap_winners(
    side_by_side, compile_s
):
    search = tune_windowed(300, side_by_side, compile_s=compile_s)
    assert search.waves[1][0] == "eager, one CUDA graph, fused AdamW"
    assert search.ranking.winner.speedup.value >= 0.85 * 101 / 12.9
    first_compile = next(r for c, r in search.results.items() if c[COMPILER] != "eager")
    assert first_compile is search.ranking.winner


@pytest.mark.parametrize(("budget_s", "compile_s", "compiles"), [(90, 123, 0), (300, 10**6, 1)])
def test_with_no_time_to_compile_the_answer_is_one_graph_that_was_timed_again(
    budget_s, compile_s, compiles
):
    search = tune_windowed(budget_s, compile_s=compile_s)
    winner = search.ranking.winner
    assert winner.candidate.title == "eager, one CUDA graph, fused AdamW"
    assert winner.repeats
    assert sum(candidate[COMPILER] != "eager" for candidate in search.results) == compiles
    assert not search.is_complete


def test_a_step_that_cannot_be_captured_gets_the_compilers_graphs():
    search = tune_windowed(300, can_capture=False)
    assert search.ranking.winner.speedup.value == pytest.approx(101 / 12.9)
    assert not any(c[STEP_GRAPH] for c in search.results if c[COMPILER] != "eager")


def test_blocks_of_several_widths_are_expected_to_compile_almost_as_slowly_as_the_whole():
    costs = schedule.Costs(job(**staged_widths()), [])
    assert costs.compile_s(recipe("inductor")) == pytest.approx(123, rel=0.1)
    assert costs.compile_s(recipe("inductor+scope=blocks")) > 123 / 2


def test_a_change_that_lost_while_the_host_set_the_pace_is_tried_again_under_a_graph():
    def truth(candidate):
        if candidate[COMPILER] != "eager":
            return Truth(0.5)
        if not candidate[STEP_GRAPH]:
            return Truth(1.0, 0, facts={"idle_share": 0.7})
        gains = [1.3 for name in (CHANNELS_LAST, CUDNN_BENCHMARK) if candidate[name]]
        return Truth(3 * math.prod(gains), 0, facts={"idle_share": 0.0})

    search = Simulation(job(stack(2, parts=["Conv2d"]), side_by_side=1), truth).run(900)
    assert "eager, channels_last" in search.tried
    assert search.ranking.winner.speedup.value == pytest.approx(3 * 1.3 * 1.3)


def test_a_compile_that_breaks_only_in_the_graph_is_tried_without_before_any_part_is_left_out():
    def truth(candidate):
        if candidate[COMPILER] == "eager":
            return Truth(2 if candidate[STEP_GRAPH] else 1, 0, facts={"hints": (PLANNED_GRAPH,)})
        return Truth(status=Status.WRONG) if candidate[STEP_GRAPH] else Truth(3)

    search = Simulation(job(side_by_side=1), truth).run(900)
    assert search.ranking.winner.speedup.value == pytest.approx(3)
    assert not any(candidate[SKIP] for candidate in search.results)


@pytest.mark.parametrize(("steps", "expected_s"), [(None, 20), (1000, 40)])
def test_a_fused_optimizer_is_expected_to_find_its_graphs_in_the_cache(steps, expected_s):
    compiled = recipe("inductor")
    results = [Result(compiled, measured(1.2, compile_s=40))]
    costs = schedule.Costs(job(goal=Goal(steps=steps)), results)
    assert costs.compile_s(compiled.changed({FUSED_OPTIMIZER: "adamw-fused"})) == expected_s
    assert costs.compile_s(compiled.changed({CHANNELS_LAST: True})) == 40


def test_blocks_that_share_no_graph_took_about_as_long_to_compile_as_the_whole_model_will():
    blocks, paths = recipe("inductor+scope=blocks"), tuple(f"layers.{n}" for n in range(8))

    def whole_s(recompiles):
        first = measured(1.2, compile_s=60)
        result = Result(blocks, first, compiled_paths=paths, recompiles=recompiles)
        return schedule.Costs(job(), [result]).compile_s(recipe("inductor"))

    assert whole_s(recompiles=0) > 1.5 * 60
    assert whole_s(recompiles=7) == pytest.approx(60, rel=0.05)


def test_a_cpu_bound_model_gets_cuda_graphs_in_its_first_wave():
    def truth(candidate):
        whole = candidate[SCOPE] is None
        speedup = {(True, True): 4.8, (True, False): 1.6, (False, True): 1.9}
        return Truth(speedup.get((whole, bool(candidate[CUDA_GRAPHS])), 1.1), 12)

    hint = Move({CUDA_GRAPHS: True}, 0.7, "eager has the finding host-bound")
    eager = Truth(1.0, 0, facts={"hints": (hint,)})
    search = Simulation(job(mode="inference"), world(truth, eager)).run()
    assert "whole model, CUDA graphs" in search.waves[1]
    assert str(search.ranking.winner.candidate.backend) == "reduce-overhead"
    assert "max-autotune" in [str(candidate.backend) for candidate in search.results]
    assert search.is_complete


def test_changes_that_won_apart_are_combined_and_one_that_lost_is_dropped():
    def truth(candidate):
        factors = {FUSED_OPTIMIZER: 1.06, CHANNELS_LAST: 1.2, CUDA_GRAPHS: 0.8}
        base = 1.3 if candidate[SCOPE] else 1.4
        return Truth(base * math.prod(f for name, f in factors.items() if candidate[name]))

    tuned = job(stack(4, parts=["Conv2d", "Norm"]), optimizer="adam")
    search = Simulation(tuned, world(truth)).run(600)
    assert search.ranking.winner.candidate.title == "whole model, channels_last, fused Adam"
    with_graphs = [c for c in search.results if c[CUDA_GRAPHS] and not c[AUTOTUNE]]
    assert len({candidate[SCOPE] for candidate in with_graphs}) == len(with_graphs)


def test_changes_tried_all_at_once_do_not_both_fuse_and_compile_the_optimizer():
    parent = recipe("inductor")
    changes = [{FUSED_OPTIMIZER: "adamw-fused"}, {COMPILED_OPTIMIZER: True}, {CHANNELS_LAST: True}]
    each = [Proposal(parent.changed(change), "it is a test", parent=parent) for change in changes]
    assert proposals.all_at_once(each).candidate == parent.changed(changes[0] | changes[2])


def test_a_finding_proposes_a_change_that_the_search_does_not_know():
    hint = Move({"epilogue_fusion": False}, 0.2, "it has the finding slower-fusion")

    def truth(candidate):
        if candidate["epilogue_fusion"] is False:
            return Truth(1.5)
        return Truth(1.2, facts={"hints": (hint,)})

    search = Simulation(job({}), world(truth)).run()
    assert str(search.ranking.winner.candidate.backend) == "inductor+epilogue_fusion=false"
    assert search.waves[2][0] == "whole model, epilogue_fusion=false"


def test_arithmetic_changes_only_as_far_as_allowed():
    def tried(*allow, **params):
        truth = world(lambda c: Truth(1.2 * (2 if c[AUTOCAST] else 1.5 if c[MATMUL] else 1)))
        results = Simulation(job(goal=Goal(allow), params=params), truth).run(900).results
        return {c[name] for c in results for name in (MATMUL, AUTOCAST)} - {None}

    assert tried() == set()
    assert tried("tf32") == {"high"}
    assert tried("float16") == {"float16"}
    assert tried("bfloat16", "float16") == {"bfloat16"}
    assert tried("tf32", "bfloat16", autocast="float16") == set()


def test_what_keeps_its_own_weights_is_tried_only_if_freezing_is_allowed():
    def frozen_tried(*allow):
        others = ("onnxruntime", "torchscript-frozen", "tensorrt")
        classes = stack(2, parts=["Conv2d"])
        tuned = job(classes, "inference", goal=Goal(allow), other_backends=others)
        tried = Simulation(tuned, world(lambda _: Truth(1.3))).run(3000).results
        return {str(c.backend) if str(c.backend) in others else c["freezing"] for c in tried} - {
            None
        }

    assert frozen_tried() == set()
    assert frozen_tried("freezing") == {True, "onnxruntime", "torchscript-frozen", "tensorrt"}


def test_a_parameter_that_the_workload_interprets_itself_is_left_alone():
    tuned = job(stack(2, parts=["Conv2d"]), optimizer="adamw", changeable=frozenset())
    search = Simulation(tuned, world(lambda _: Truth(1.3))).run()
    assert not any(candidate.params for candidate in search.results)


@pytest.mark.parametrize("culprit", ["Attention", "Mlp", "Norm"])
def test_a_part_that_compiles_wrongly_is_left_out(culprit):
    def truth(candidate):
        if culprit not in str(candidate[SKIP]):
            return Truth(3.0, status=Status.WRONG)
        return Truth((1.3 if candidate[SCOPE] else 1.4) - 0.1 * str(candidate[SKIP]).count("|"))

    winner = Simulation(job(), world(truth)).run().ranking.winner
    assert str(winner.candidate.backend) == f"inductor+skip={culprit}"


@pytest.mark.parametrize("side_by_side", [1, 3])
@pytest.mark.parametrize(
    ("whole", "best"), [(1.2, "inductor+scope=blocks-and-loss+dynamic=false"), (1.8, "inductor")]
)
def test_only_a_scope_that_fails_with_dynamic_shapes_gets_static_ones(side_by_side, whole, best):
    def truth(candidate):
        if candidate[SCOPE] and candidate["dynamic"] is not False:
            return Truth(status=Status.FAILED, facts={"failed_with_dynamic_shapes": True})
        return Truth(1.5) if candidate[SCOPE] else Truth(whole, 30)

    winner = Simulation(job(side_by_side=side_by_side), world(truth)).run().ranking.winner
    assert str(winner.candidate.backend) == best


@pytest.mark.parametrize("budget_s", [140, 300])
def test_a_whole_model_that_never_recompiles_does_not_inherit_static_shapes(budget_s):
    hint = Move({CUDA_GRAPHS: True}, 0.3, "it has the finding host-bound")

    def truth(candidate):
        speedup = 1.1 if candidate[FUSED_OPTIMIZER] else 1
        if not candidate[SCOPE]:
            return Truth(speedup * (1.9 if candidate[CUDA_GRAPHS] else 1.25), 20)
        speedup *= 1.1 if candidate["dynamic"] is False else 1
        speedup *= 1.6 if candidate[CUDA_GRAPHS] else 1
        return Truth(speedup, 20, facts={"recompiles": 6, "hints": (hint,)})

    search = Simulation(job(optimizer="adamw"), world(truth)).run(budget_s)
    assert search.ranking.winner.candidate.title == "whole model, CUDA graphs, fused AdamW"
    assert {c["dynamic"] for c in search.results if not c[SCOPE]} == {None}


def test_changes_tried_all_at_once_do_not_take_static_shapes_to_another_scope():
    parent = recipe("inductor+scope=blocks")
    changes = [{SCOPE: None}, {"dynamic": False}, {CHANNELS_LAST: True}]
    each = [Proposal(parent.changed(change), "it is a test", parent=parent) for change in changes]
    assert proposals.all_at_once(each).candidate == parent.changed(changes[0] | changes[2])


def test_two_wrong_parts_are_left_out_together():
    def truth(candidate):
        is_cured = {"Mlp", "Norm"} <= set(str(candidate[SKIP]).split("|"))
        return Truth(1.2) if is_cured else Truth(3.0, status=Status.WRONG)

    assert Simulation(job(), world(truth)).run().ranking.winner.speedup.value == pytest.approx(1.2)


def test_the_last_wrong_gradient_and_the_error_point_at_the_culprit():
    classes, whole = stack(2) | {"pool": "Pooler"}, recipe("inductor")
    gradients = tuple(
        TensorCheck("a gradient", TensorOutcome.FAILED, role=TensorRole.GRADIENT, path=path)
        for path in ("layers.0.attention.weight", "layers.0.mlp.weight")
    )
    wrong = Result(whole, Measurement(Status.WRONG), wrong_tensors=gradients)
    assert modules.suspects(classes, wrong, [])[0] == "Mlp"
    assert modules.suspects(classes, wrong, ["layers.0", "layers.1"]) == ["Pooler", "Linear"]
    failed = Result(whole, Measurement(Status.FAILED, "Unsupported in Norm.forward"))
    assert modules.suspects(classes, failed, [])[0] == "Norm"


def test_of_a_scripts_several_calls_the_wrong_one_points_at_the_culprit():
    classes = stack(2) | {"pool": "Pooler"}
    row = TensorCheck("an output", TensorOutcome.FAILED, role=TensorRole.OUTPUT, called="Pooler")
    wrong = Result(recipe("inductor"), Measurement(Status.WRONG), wrong_tensors=(row,))
    assert modules.suspects(classes, wrong, [])[0] == "Pooler"
    assert modules.suspects(classes, replace(wrong, wrong_tensors=()), [])[0] != "Pooler"


def test_a_parameter_and_an_option_of_the_same_name_are_different_settings():
    candidate = recipe("inductor+optimizer=true", {"optimizer": "adamw-fused"})
    assert str(candidate.backend) == "inductor+optimizer=true"
    assert candidate.params == {"optimizer": "adamw-fused"}
    assert candidate.title == "whole model, compiled optimizer, fused AdamW"


def test_an_option_whose_name_begins_like_a_mode_stays_in_the_backend():
    backend = "max-autotune+autotune_in_subproc=true"
    assert str(recipe(backend).backend) == backend


def test_a_change_of_settings_keeps_the_edits():
    edits = (FileEdit(Path("train.py"), b"pass"),)
    start = Recipe.of(Candidate(BackendSpec("inductor"), edits=edits))
    expected = Candidate(BackendSpec("reduce-overhead"), edits=edits)
    assert start.changed({CUDA_GRAPHS: True}) == expected


def test_a_hang_costs_part_of_the_budget_and_a_larger_budget_tries_it_again():
    truth = world(lambda c: Truth(1.5, 400) if c[SCOPE] == "blocks-and-loss" else Truth(1.2))
    search = Simulation(job(), truth).run(300)
    slow = recipe("inductor+scope=blocks-and-loss")
    assert search.results[slow].status is Status.TIMEOUT
    assert search.ranking.winner.speedup.value == pytest.approx(1.2)
    assert search.run(3000).ranking.winner.candidate == slow


def test_a_compile_that_takes_most_of_the_budget_is_waited_for_if_nothing_else_works():
    search = Simulation(job(), world(lambda _: Truth(1.5, 190))).run(300)
    assert search.ranking.winner.speedup.value == pytest.approx(1.5)


def test_the_codes_own_compile_calls_are_a_candidate_and_can_get_a_fused_optimizer():
    def truth(candidate):
        speedup = 1.5 if str(candidate.backend) == "as-written" else 1.2
        return Truth(speedup * (1.1 if candidate[FUSED_OPTIMIZER] else 1))

    tuned = job(is_script=True, compiles_itself=True, optimizer="adam", side_by_side=1)
    winner = Simulation(tuned, world(truth)).run().ranking.winner
    assert winner.candidate.title == "as-written, fused Adam"


@pytest.mark.parametrize("budget_s", [150, 400])
def test_a_script_that_is_slow_to_start_gets_more_candidates_by_sharing_launches(budget_s):
    def search(side_by_side):
        tuned = job(is_script=True, optimizer="adamw", side_by_side=side_by_side)
        return Simulation(tuned, world(lambda _: Truth(1.3)), building_s=40).run(budget_s)

    alone, shared = ([r for r in search(n).results.values() if r.speedup] for n in (1, 4))
    assert len(shared) >= len(alone) + 2


def test_a_scope_that_does_not_apply_gives_way_to_the_next():
    def truth(candidate):
        if candidate[SCOPE] == "blocks-and-loss":
            return Truth(compile_s=0, status=Status.FAILED, error="found no loss")
        return Truth(1.5 if candidate[SCOPE] else 1.2)

    search = Simulation(job(optimizer="adamw", side_by_side=1), world(truth)).run()
    assert search.ranking.winner.candidate.title == "blocks"
    assert not any(candidate[SKIP] for candidate in search.results)


@pytest.mark.parametrize("speedup", [0.5, 0.99, 1.015])
def test_eager_wins_unless_something_beats_it_beyond_noise(speedup):
    search = Simulation(job(), world(lambda _: Truth(speedup))).run()
    assert search.ranking.winner.candidate == BASELINE
    assert search.is_complete


def test_a_fused_optimizer_can_win_without_a_compiler():
    def truth(candidate):
        return Truth(
            (1 if str(candidate.backend) == "eager" else 0.7) * (1.1 if candidate.params else 1)
        )

    winner = Simulation(job(optimizer="adamw"), truth).run().ranking.winner
    assert winner.candidate.title == "eager, fused AdamW"


def test_a_candidate_that_could_not_be_checked_does_not_win():
    def truth(candidate):
        unchecked = {"unchecked": "the check ran out of GPU memory"}
        return Truth(1.2) if candidate[SCOPE] else Truth(2.0, facts=unchecked)

    assert Simulation(job(), world(truth)).run().ranking.winner.speedup.value == pytest.approx(1.2)


def test_over_the_memory_limit_it_recomputes_activations_even_if_that_is_slower_than_eager():
    def truth(candidate):
        share = candidate["functorch.activation_memory_budget"] or 1
        return Truth(0.7 + 0.8 * share, facts={"peak_bytes": int((10 + 20 * share) * GIB)})

    def winner(limit):
        eager = Truth(1.0, 0, facts={"peak_bytes": 28 * GIB})
        tuned = job(goal=Goal(max_memory_bytes=limit * GIB))
        return Simulation(tuned, world(truth, eager)).run(900).ranking.winner

    assert winner(40).speedup.value == pytest.approx(1.5)
    assert winner(29).speedup.value == pytest.approx(1.1)
    assert winner(15).speedup.value == pytest.approx(0.86)
    assert winner(5) is None


def test_a_memory_limit_that_cannot_be_measured_ends_the_search_with_no_winner():
    search = Simulation(job(goal=Goal(max_memory_bytes=GIB)), world(lambda _: Truth(2.0))).run()
    assert (search.tried, search.ranking.winner, search.is_complete) == (["eager"], None, True)


@pytest.mark.parametrize(
    ("steps", "best"), [(10, "eager"), (1000, "blocks and loss"), (1_000_000, "whole model")]
)
def test_the_number_of_steps_decides_how_much_compiling_pays(steps, best):
    def truth(candidate):
        compile_s = (5 if candidate[SCOPE] else 40) * (4 if candidate[AUTOTUNE] else 1)
        return Truth({None: 1.6, "blocks": 1.3}.get(candidate[SCOPE], 1.4), compile_s)

    search = Simulation(job(goal=Goal(steps=steps)), world(truth)).run(600)
    assert search.ranking.winner.candidate.title == best
    if steps == 10:
        assert search.spent_s < 60, "no compile can pay, so the search must not wait for one"


def test_the_reported_figure_is_not_the_luckiest_of_many():
    generator, reported, first = random.Random(0), [], []
    for _ in range(60):
        truth, tuned = world(lambda _: Truth(1.5)), job(optimizer="adamw")
        search = Simulation(tuned, truth, noise=lambda: generator.gauss(1, 0.02)).run(900)
        reported.append(search.ranking.winner.speedup.value)
        first.append(max(result.first.speedup.value for result in search.results.values()))
        assert search.ranking.winner.repeats
    assert statistics.fmean(first) > 1.5 * 1.025
    assert statistics.fmean(reported) == pytest.approx(1.5, rel=0.015)


def test_a_finalist_that_is_wrong_the_second_time_loses():
    flaky = Result(recipe("reduce-overhead"), measured(2), (Measurement(Status.WRONG),))
    sound = Result(recipe("inductor"), measured(1.5))
    ranking = Ranking([Result(BASELINE, measured(1)), flaky, sound], Goal())
    assert (ranking.winner, ranking.finalists) == (sound, [sound])


def test_a_high_but_uncertain_figure_is_timed_again_before_eager_is_called_best():
    unsure = Result(recipe("inductor"), measured(1.15, width=0.2))
    ranking = Ranking([Result(BASELINE, measured(1)), unsure], Goal())
    assert (ranking.winner.candidate, ranking.finalists) == (BASELINE, [unsure])
    confirmed = replace(unsure, repeats=(measured(1.12),))
    ranking = Ranking([Result(BASELINE, measured(1)), confirmed], Goal())
    assert (ranking.winner, ranking.finalists) == (confirmed, [])


def test_the_scripts_own_compile_calls_are_timed_again_beside_what_would_replace_them():
    figures = (("inductor", 1.3), ("as-written", 1.02), ("aot_eager", 1.1))
    results = [Result(recipe(backend), measured(speedup)) for backend, speedup in figures]
    finalists = Ranking([Result(BASELINE, measured(1)), *results], Goal()).finalists
    assert finalists == results[:2]


def test_of_candidates_that_tie_the_simplest_wins():
    results = [Result(BASELINE, measured(1))]
    for backend, speedup in (("max-autotune", 1.52), ("inductor", 1.5), ("as-written", 1.495)):
        results.append(Result(recipe(backend), measured(speedup)))
    assert str(Ranking(results, Goal()).winner.candidate.backend) == "as-written"
    assert str(Ranking(results[:3], Goal()).winner.candidate.backend) == "inductor"


def test_a_fused_optimizer_wins_a_tie_with_a_compiled_one():
    fused = Result(recipe("inductor", {"optimizer": "adamw-fused"}), measured(1.503))
    compiled = Result(recipe("inductor+optimizer=true"), measured(1.511))
    assert Ranking([Result(BASELINE, measured(1)), compiled, fused], Goal()).winner is fused


@pytest.mark.parametrize("seed", range(40))
def test_any_search_ends_with_a_winner_that_qualifies(seed):
    generator, truths = random.Random(seed), {}

    def truth(candidate):
        status = generator.choices([Status.OK, Status.WRONG, Status.FAILED], [6, 1, 1])[0]
        facts = {"peak_bytes": generator.randint(1, 10), "recompiles": generator.randint(0, 1)}
        facts["unchecked"] = generator.choice([None, None, None, "it was not compared"])
        compile_s = generator.choice([2, 10, 60, 10**6])
        return truths.setdefault(
            candidate, Truth(generator.uniform(0.5, 2), compile_s, status, None, facts)
        )

    goal = Goal(("tf32",), generator.choice([None, 7]), generator.choice([None, 5000]))
    tuned = job(
        stack(3, parts=["Conv2d", "Mlp"]),
        generator.choice(["train", "inference"]),
        goal=goal,
        optimizer="adamw",
        other_backends=("onnxruntime", "cudagraphs"),
        side_by_side=generator.randint(1, 4),
    )
    eager = Truth(1.0, 0, facts={"peak_bytes": 5})
    search = Simulation(tuned, world(truth, eager)).run(generator.choice([30, 300, 3000]))
    winner = search.ranking.winner
    if winner.candidate != BASELINE:
        assert (truths[winner.candidate].status, winner.unchecked) == (Status.OK, None)
        assert winner.peak_bytes <= (goal.max_memory_bytes or 10)
        assert winner.speedup.value > 1.02
    assert all(recipe(str(c.backend), c.params) == c for c in search.results)
