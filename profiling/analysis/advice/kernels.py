"""Changes that make kernels shorter or fewer."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from compiletui.profiling.analysis.advice.change import StepChange
from compiletui.profiling.analysis.advice.model import StepModel
from compiletui.profiling.analysis.findings import kernels, optimizer, padding
from compiletui.profiling.analysis.findings.finding import Evidence, KernelGain

_RULES = (
    optimizer.slow_optimizer,
    padding.padding,
    kernels.layout_copies,
    kernels.tf32_off,
    kernels.low_precision_unused,
)


def from_findings(evidence: Evidence) -> Iterator[StepChange]:
    for rule in _RULES:
        for finding in rule(evidence):
            if finding.gain:
                yield StepChange(
                    finding.code,
                    finding.gain.action,
                    finding.message,
                    partial(_shortened, finding.gain),
                    finding.location,
                    changes_arithmetic=finding.gain.changes_arithmetic,
                    candidate=finding.candidate,
                )


def _shortened(gain: KernelGain, step: StepModel) -> StepModel:
    is_changed = np.isin(step.kernels, gain.rows)
    dispatch = np.ones(len(step.dispatch_us))
    if step.graph and gain.has_fewer_launches:
        dispatch[step.graph.node[is_changed]] = gain.share_left
    return step.scaled(dispatch, np.where(is_changed, gain.share_left, 1.0))
