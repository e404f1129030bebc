"""The lines of a snippet that replay a whole step as one CUDA graph."""

from collections.abc import Mapping

from compiletui.profiling.views.cells.scope_lines import code
from compiletui.workloads.parameters import Mode, Value

IMPORTS = ("import collections",)
EACH_STEP = "output = graphed_step(*inputs)  # the next step overwrites it, so clone what you keep"

_GRAPHED_STEP = '''\
graphs, warm_ups = {}, collections.Counter()
stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()  # on the current GPU
def graphed_step(*inputs):
    """One `whole_step`. From the third batch of a shape on, it is a replay and runs no Python."""
    key = tuple((x.shape, x.dtype) if torch.is_tensor(x) else x for x in inputs)
    if warm_ups[key] < 2:
        warm_ups[key] += 1
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            output = whole_step(*inputs)
        torch.cuda.synchronize()
        return output
    if key not in graphs:
        graph = torch.cuda.CUDAGraph()
        fixed = [x.clone() if torch.is_tensor(x) else x for x in inputs]
        with torch.cuda.graph(graph, pool=pool, stream=stream):
            graphs[key] = graph, fixed, whole_step(*fixed)
    graph, fixed, output = graphs[key]
    for target, x in zip(fixed, inputs):
        if torch.is_tensor(x):
            target.copy_(x)
    graph.replay()
    return output'''
_TENSOR_RATES = (
    "for group in optimizer.param_groups:  # a scheduler reaches the graph only through a tensor",
    '    group["lr"] = torch.tensor(group["lr"], device=group["params"][0].device)',
)
_FIXED_RATE = "# The graph keeps lr for good. A scheduler needs fused=True, and lr on the GPU."


def learning_rate(params: Mapping[str, Value]) -> list[str]:
    """What follows the line that makes the optimizer. Plain SGD reads its rate on the host."""
    if params["mode"] != Mode.TRAIN or params["optimizer"] == "none":
        return []
    return [_FIXED_RATE] if params["optimizer"] == "sgd" else list(_TENSOR_RATES)


def definitions(called: str, params: Mapping[str, Value], device: str, has_loss: bool) -> list[str]:
    """`whole_step`, and `graphed_step`, which stands in for it. `device` is the device's type."""
    contexts = ["torch.no_grad()"] if params["mode"] == Mode.INFERENCE else []
    if params["autocast"] != "off":
        dtype = f"torch.{params['autocast']}"
        contexts.append(f"torch.autocast({code(device)}, {dtype}, cache_enabled=False)")
    body = [f"output = {called}(*inputs)"]
    if contexts:
        body = [f"with {', '.join(contexts)}:", f"    {body[0]}"]
    if params["mode"] == Mode.TRAIN:
        body = _training(body, params["optimizer"] != "none", has_loss)
    else:
        body.append("return output")
    whole_step = ["def whole_step(*inputs):", *(f"    {line}" for line in body)]
    return [*whole_step, *_GRAPHED_STEP.splitlines()]


def _training(forward: list[str], has_optimizer: bool, has_loss: bool) -> list[str]:
    loss = 'getattr(output, "loss", output)' if has_loss else "output.sum()"
    clear, update = "optimizer.zero_grad()", "optimizer.step()"
    if not has_optimizer:
        clear = "model.zero_grad()"
        update = "# Step your optimizer here, and make it with capturable=True if it takes that."
    return [
        clear,
        *forward,
        f"loss = {loss}  # or your own loss",
        "loss.backward()",
        update,
        "return loss.detach()",
    ]
