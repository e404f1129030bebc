"""A warning that several cells have is given once."""

from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.sources.runs import RunSource
from tests import staging


def test_warnings_are_joined_by_their_case_and_not_by_their_words():
    notices = {
        "eager": Notice("throttled", "held back by heat, to 900 MHz", case="heat"),
        "inductor": Notice("throttled", "held back by heat", case="heat"),
        "aot_eager": Notice("throttled", "held back by power", case="power"),
        "fx": Notice("state-restored", "the step changes layers.1.cache"),
        "fx-cse": Notice("state-restored", "the step changes layers.2.cache"),
    }
    run = staging.planned(list(notices))
    for backend, notice in notices.items():
        staging.put(run, backend, Status.OK, staging.EAGER_US, warnings=(notice,))

    summary = RunSource(run).view("summary", Selection())
    heat, *others = (each.message for each in summary.warnings)
    assert "to 900 MHz (also " in heat
    assert heat.endswith("inductor)")
    assert [message.split()[-1] for message in others] == [
        "power",
        "layers.1.cache",
        "layers.2.cache",
    ]
