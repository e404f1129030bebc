"""The order of the trials, and what counts as a cure, on staged events."""

from dataclasses import replace

from compiletui.profiling.patching.moves.cures.sites import cure
from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent, EventKind
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.tuning.cures.evidence import CureEvidence
from compiletui.profiling.tuning.cures.search import CureSearch, CureTrial


def a_break(line, **more):
    return CompileEvent(EventKind.BREAK, "", "/train.py", line, cause=CompileCause.BRANCH, **more)


def searched(events, cures, wrong=(), useless=(), brings=None):
    """`cures` gives each name its event. Returns the outcomes, and the names in each trial."""
    trials = []

    def run_trial(edits):
        names = [edit.name for edit in edits]
        trials.append(names)
        cured = [cures[name] for name in names if name not in useless]
        left = [event for event in events if event not in cured]
        if any(event.gave_up for event in left):
            # Hidden code runs in eager, where even a wrong cure does no harm.
            names = [name for name in names if not cures[name].hidden]
            left = [event for event in left if not event.hidden]
        left += [event for name, event in (brings or {}).items() if name in names]
        before = [event for event in events if not event.hidden]
        check = Outcome.PASSED if set(names).isdisjoint(wrong) else Outcome.FAILED
        return CureTrial(check, "", CureEvidence(before, left, Patch({})))

    edits = [cure(name, name, "", [event], print) for name, event in cures.items()]
    search = CureSearch(events, edits, run_trial)
    search.run()
    return {edit.name: each.outcome.value for edit, each in search.verdicts.items()}, trials


def test_cures_that_all_pass_take_one_trial():
    events = [a_break(1), a_break(2)]
    outcomes, trials = searched(events, {"a": events[0], "a2": events[0], "b": events[1]})
    assert (outcomes, trials) == ({"a": "passed", "b": "passed"}, [["a", "b"]])


def test_a_wrong_cure_is_found_by_halves_and_the_next_takes_its_place():
    events = [a_break(line) for line in range(4)]
    cures = dict(zip("abcd", events, strict=True)) | {"c2": events[2]}
    outcomes, trials = searched(events, cures, wrong={"c"})
    assert outcomes == dict.fromkeys(["a", "b", "d", "c2"], "passed") | {"c": "differs"}
    assert trials[:2] == [list("abcd"), list("ab")]
    assert trials[-1] == ["a", "b", "d", "c2"]


def test_the_others_are_checked_again_without_a_cure_that_did_nothing():
    events = [a_break(1), a_break(2)]
    outcomes, trials = searched(events, {"a": events[0], "b": events[1]}, useless={"b"})
    assert (outcomes, trials[-1]) == ({"a": "passed", "b": "remains"}, ["a"])


def test_a_cure_that_moves_the_break_does_not_count():
    events = [a_break(1)]
    assert searched(events, {"a": events[0]}, brings={"a": a_break(2)})[0] == {"a": "remains"}


def test_a_cure_in_code_that_still_runs_in_eager_does_not_pass_unseen():
    events = [a_break(1, gave_up=True), a_break(2, hidden=True)]
    cures = {"loop": events[0], "trap": events[1]}
    assert searched(events, cures, wrong={"trap"}, useless={"loop"})[0] == {"loop": "remains"}
    outcomes, _ = searched(events, cures | {"loop2": events[0]}, wrong={"trap"}, useless={"loop"})
    assert outcomes == {"loop": "remains", "loop2": "passed", "trap": "differs"}


def test_a_recompile_is_gone_only_if_it_had_happened_and_no_other_takes_its_place():
    size = CompileEvent(EventKind.RECOMPILE, "", cause=CompileCause.SIZE, changed="x")
    limit = replace(size, gave_up=True)

    def is_gone(before, after):
        return CureEvidence(before, after, Patch({})).is_gone(size)

    assert is_gone([size], [])
    assert is_gone([size, limit], [size])
    assert not is_gone([], [])
    assert not is_gone([size], [size])
    assert not is_gone([size], [replace(size, changed="mask")])
