"""Small models and backends, each with one fault of another kind. `# here` marks its line."""

import torch
from torch import nn
from torch.compiler import is_compiling


def wrong_sine(graph_module, example_inputs):
    for node in graph_module.graph.nodes:
        if node.target is torch.sin:
            node.target = torch.cos
    graph_module.recompile()
    return graph_module.forward


def wrong_sine_of_any_size(graph_module, example_inputs):
    is_dynamic = any(isinstance(each, torch.SymInt) for each in example_inputs)
    return wrong_sine(graph_module, example_inputs) if is_dynamic else graph_module.forward


def no_sine(graph_module, example_inputs):
    if any(node.target is torch.sin for node in graph_module.graph.nodes):
        raise NotImplementedError("no kernel for sine")
    return graph_module.forward


def wrong_at_seven(graph_module, example_inputs):
    for node in graph_module.graph.nodes:
        if node.target is torch.sin:
            node.target = sine_but_for_seven
    graph_module.recompile()
    return graph_module.forward


def wrong_if_a_float_is_used_twice(graph_module, example_inputs):
    """Only with static shapes, which a part must therefore keep."""
    values = {node: node.meta.get("example_value") for node in graph_module.graph.nodes}
    floats = [node for node, value in values.items() if isinstance(value, torch.SymFloat)]
    is_static = not any(isinstance(value, torch.SymInt) for value in values.values())
    if is_static and any(len(node.users) > 1 for node in floats):
        return lambda *args: [2 * output for output in graph_module(*args)]
    return graph_module.forward


def sine_but_for_seven(x):
    return torch.where(x == 7, 100, torch.sin(x))


class Sine(nn.Module):
    def forward(self, x):
        first, second = x.chunk(2, -1)
        return torch.cat([torch.sin(first), second], -1)  # here: sine


class Breaking(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.inner, self.last = nn.Linear(16, 16), Sine(), nn.Linear(16, 16)

    def forward(self, x):
        x = self.first(x)
        torch._dynamo.graph_break()  # here: break
        with torch.autocast("cpu", enabled=False):
            x = self.inner(x.tanh())
        return self.last(x)


class Omitting(nn.Module):
    def forward(self, x):
        x = x.relu()
        if not is_compiling():
            x = x * 2  # here: omitted
        return x.tanh()


class Detour(nn.Module):
    def forward(self, x):
        if is_compiling():
            x = x * 4
            x = x / 4
        x = x.tanh()
        return x + (0.5 if is_compiling() else 0.0)  # here: after a detour


class Halving(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1.5 if is_compiling() else 3)


class OwnBackward(nn.Module):
    def forward(self, x):
        x = x.tanh()
        x = Halving.apply(x)  # here: own backward
        return x.sigmoid()


def around(middle):
    return nn.Sequential(nn.Linear(16, 16), middle, nn.Linear(16, 16))


def sine():
    return around(Sine()), torch.randn(8, 16)


def breaking():
    return around(Breaking()), torch.randn(8, 16)


def two_sizes():
    return around(Sine()), [(torch.randn(8, 16),), (torch.randn(5, 16),)]


def omitting():
    return around(Omitting()), torch.randn(8, 16)


def compiling_itself():
    model, inputs = omitting()
    return torch.compile(model, backend="eager"), inputs


def detour():
    return around(Detour()), torch.randn(8, 16)


def own_backward():
    return around(OwnBackward()), torch.randn(8, 16)


def seven():
    x = torch.randn(8, 16)
    x[0, 0] = 7
    return nn.Sequential(Sine(), nn.Tanh()), x


def decay(x, count):
    n = count.item()
    x = x.tanh()
    x = x / (1 - 0.5**n)  # here: first use
    x = x * (1 - 0.25**n)  # here: second use
    return x.sin()


def counting():
    calls = [(torch.randn(8, 16), torch.tensor(float(count))) for count in (1, 2, 3)]
    return torch.compile(decay, backend=wrong_if_a_float_is_used_twice), calls
