"""The cures that can be written for a recorded cell."""

import hashlib
from importlib.util import decode_source
from pathlib import Path

from compiletui.profiling.masking.code import masked_python, without_opening_docstring
from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import cures
from compiletui.profiling.patching.offers import Offers, offers_for
from compiletui.profiling.records.patches.code import CodeFacts
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.tuning.cures.cells import may_have_cures


def cures_for(run: Run, cell: Cell) -> Offers:
    """Raises if a file has changed since the recording, whose lines then mean nothing."""
    if not may_have_cures(run, cell):
        return Offers()
    plan = run.plan
    assert plan.script is not None
    assert cell.compilation is not None
    events = cell.compilation.events
    own = dict.fromkeys(frame.file for event in events for frame in event.stack if frame.own)
    paths = [path for path in own if Path(path).is_file()]  # A stack begins in the script.
    texts = cell.folder.texts.read()
    digests = {}
    for path in paths:
        content = Path(path).read_bytes()
        saved = texts.sources.get(path) if texts else None
        if saved and saved != masked_python(without_opening_docstring(decode_source(content))):
            raise CannotEditError(f"{Path(path).name} has changed since the script ran")
        digests[path] = hashlib.sha256(content).hexdigest()
    # Cures are written from the source and the events, so the script's steps need no watching.
    facts = CodeFacts(1, digests, next(iter(paths), None), {}, (), (), (), {})
    job = ScriptJob(facts, plan.script.arguments, compiles_itself=True, compile_events=events)
    return offers_for(job, cures)
