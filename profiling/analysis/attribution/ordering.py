"""Labelling a backend that gives no provenance, by aligning its operators with eager's."""

from collections import Counter, defaultdict

import numpy as np

from compiletui.profiling.analysis.attribution import alignment
from compiletui.profiling.analysis.attribution.label_transfer import signatures, steps_of
from compiletui.profiling.analysis.attribution.model import LabelledStep, Unit, UnitKind, WorkKey

_WIDEST_GAP = 8
"""Work between two aligned kernels takes eager's keys from there, if there are at most so many."""


def by_order(labelled: LabelledStep, eager: LabelledStep) -> LabelledStep:
    """`labelled`, with each operator given the keys of eager's work in the same position."""
    names, eager_names = signatures(labelled.trace), signatures(eager.trace)
    aligned: dict[int, Counter[WorkKey]] = defaultdict(Counter)
    between: dict[int, Counter[WorkKey]] = defaultdict(Counter)
    for rows, eager_rows in zip(steps_of(labelled.trace), steps_of(eager.trace), strict=False):
        own = labelled.unit[rows].tolist()
        keys = [eager.units[index].keys for index in eager.unit[eager_rows].tolist()]
        pairs = alignment.common(names[rows].tolist(), eager_names[eager_rows].tolist())
        weights = labelled.trace.timed["dur_ns"].to_numpy()[rows].tolist()
        for here, there in pairs:
            aligned[own[here]].update(dict.fromkeys(keys[there], weights[here] + 1))
        for extra, missing in alignment.gaps(pairs, len(rows), len(eager_rows)):
            replaced = Counter(key for there in missing for key in keys[there])
            if len(replaced) <= _WIDEST_GAP:
                for here in extra:
                    between[own[here]].update(replaced)
    units = []
    for index, unit in enumerate(labelled.units):
        # An aligned operator takes the key that eager had for its slowest kernel.
        found = [key for key, _ in aligned[index].most_common(1)]
        nodes = {f"{index} {n}": key for n, key in enumerate(found or between[index])}
        kind = UnitKind.BY_ORDER if nodes else UnitKind.UNPLACED
        units.append(Unit(kind, unit.name, nodes, shapes=unit.shapes))
    return LabelledStep(labelled.trace, labelled.labels, units, np.asarray(labelled.unit))
