"""Following the weights of a script whose trajectory is recorded."""

import pytest
import torch
from torch import nn

from compiletui.profiling.capture.targets.script.trajectory.weights import WeightTracker
from compiletui.profiling.records.versions.trajectory import TrajectoryOrder

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def tracked(adjacency):
    model = nn.Linear(2, 2, bias=False)
    model.register_buffer("adjacency", adjacency)
    tracker = WeightTracker(TrajectoryOrder(3))
    tracker.add_module(model)
    tracker.take_start(may_have_changed=False)
    return model, tracker


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_buffer_equals_its_dense_twin(layout):
    _, dense = tracked(torch.eye(4))
    _, sparse = tracked(torch.eye(4).to_sparse(layout=layout))
    assert sparse.starts()[1] == dense.starts()[1]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_graph_that_could_never_be_dense_is_followed_by_its_values(layout):
    edges = torch.sparse_coo_tensor([[1, 5], [2, 3]], [1.0, 2.0], (10**6, 10**6)).coalesce()
    model, tracker = tracked(edges.to_sparse(layout=layout))
    assert tracker.movements() == {}
    model.adjacency.values().mul_(2)
    assert list(tracker.movements()) == ["adjacency"]
