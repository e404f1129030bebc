"""The code that the patch adds to the script, which captures the step and replays it.

It is right by one rule: a graph is replayed only while all that it has baked in stays the same.
A step that changes such a thing each time is never captured, and runs as it did.
"""

GRAPHED_STEP = '''
class GraphedStep:
    """Runs a step as one CUDA graph, once its inputs' shapes and its state have settled.

    `inputs` are copied into the graph. `state` is all else that the step reads: modules, settings
    and tensors. When any of that changes, the step runs eagerly until it can be captured again.
    """

    def __init__(self):
        self.key = self.graph = self.stream = None
        self.containers, self.tensors = {}, []

    def __call__(self, step, inputs, state, when=True):
        if not torch.cuda.is_initialized():
            return step(*inputs)
        if self.describe(inputs, state) != self.key:
            self.start_again(inputs, state)
        if not self.is_on_gpu:
            return step(*inputs)
        if not when or any(tensor.requires_grad for tensor in self.flatten(inputs)):
            return self.run_eagerly(step, inputs)
        self.calls += 1
        if self.calls == 1:
            self.inputs = self.map(torch.empty_like, inputs)
        for static, tensor in zip(self.flatten(self.inputs), self.flatten(inputs)):
            static.copy_(tensor)
        if self.calls <= 2:
            return self.map(torch.clone, self.run_eagerly(step, self.inputs))
        if self.graph is None:
            self.capture(step)
        self.graph.replay()
        for tensor, grad in self.grads:
            tensor.grad = grad
        return self.map(torch.clone, self.outputs)

    def describe(self, inputs, state):
        return (
            self.map(lambda tensor: (tensor.shape, tensor.dtype, tensor.device), inputs),
            [each if isinstance(each, (int, float, str)) else id(each) for each in state],
            list(map(id, itertools.chain(*self.containers.values()))),
            [(each.data_ptr(), each.requires_grad, each.grad is None) for each in self.tensors],
        )

    def start_again(self, inputs, state):
        self.graph = self.inputs = self.outputs = self.grads = None
        self.calls, self.containers, self.tensors = 0, {}, []
        self.watch(state)
        self.kept = list(itertools.chain(*self.containers.values()))  # The graph may read these.
        self.key = self.describe(inputs, state)
        tensors = [t for t in self.tensors if t.is_cuda or t.requires_grad or t.dim() == 0]
        tensors += self.flatten(inputs)
        self.is_on_gpu = bool(tensors) and all(tensor.is_cuda for tensor in tensors)
        if self.is_on_gpu:
            self.stream = self.stream or torch.cuda.Stream(tensors[0].device)
            with torch.cuda.stream(self.stream):  # Autograd must accumulate on this stream.
                weights = [t for t in self.tensors if t.requires_grad and torch.is_grad_enabled()]
                self.edges = list(map(torch.autograd.graph.get_gradient_edge, weights))

    def watch(self, value):
        if isinstance(value, (torch.nn.Module, torch.optim.Optimizer)):
            value = vars(value)
        if isinstance(value, (dict, list, tuple)) and id(value) not in self.containers:
            self.containers[id(value)] = value.values() if isinstance(value, dict) else value
            for item in self.containers[id(value)]:
                self.watch(item)
        elif torch.is_tensor(value) and value.is_leaf and value.layout == torch.strided:
            self.tensors.append(value)

    def run_eagerly(self, step, inputs):
        current = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(current)
        try:
            with torch.cuda.stream(self.stream):
                return self.map(torch.detach, step(*inputs))
        finally:
            current.wait_stream(self.stream)

    def capture(self, step):
        self.kept += [tensor.grad for tensor in self.tensors]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            self.outputs = self.map(torch.detach, step(*self.inputs))
        self.graph = graph
        self.grads = [(tensor, tensor.grad) for tensor in self.tensors if tensor.requires_grad]

    def map(self, function, value):
        if type(value) in (list, tuple):
            return type(value)(self.map(function, item) for item in value)
        if hasattr(value, "keys"):
            return type(value)({key: self.map(function, value[key]) for key in value.keys()})
        return function(value) if torch.is_tensor(value) else value

    def flatten(self, value):
        tensors = []
        self.map(tensors.append, value)
        return tensors
'''

OPTIMIZERS = ("SGD", "Adam", "AdamW", "Adamax", "Adadelta", "RAdam", "RMSprop")
"""Those of torch that keep nothing on the host but their count of steps."""

GRAPHED_UPDATE = f'''
class GraphedUpdate(GraphedStep):
    """Optimizers are capturable only during the step, so checkpoints and schedules still work."""

    KINDS = {str(OPTIMIZERS).replace("'", '"')}

    def __init__(self):
        super().__init__()
        self.rates = {{}}
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")

    def __call__(self, step, inputs, state, when=True):
        optimizers = [each for each in state if isinstance(each, torch.optim.Optimizer)]
        groups = [group for each in optimizers for group in each.param_groups if group["params"]]
        kinds = [getattr(torch.optim, name) for name in self.KINDS]
        is_known = all(type(each) in kinds for each in optimizers)
        if not is_known or not all(group["params"][0].is_cuda for group in groups):
            return step(*inputs)
        for optimizer in optimizers:
            for weight, values in optimizer.state.items():
                if "step" in values and not values["step"].is_cuda:
                    values["step"] = values["step"].to(weight.device)
        settings = [dict(group) for group in groups]
        try:
            for index, group in enumerate(groups):
                if "capturable" in group:
                    group["capturable"] = True
                if "amsgrad" in group or group.get("fused"):  # These read a rate from the GPU.
                    place = index, group["params"][0].device
                    if place not in self.rates:
                        self.rates[place] = torch.zeros((), device=place[1])
                    group["lr"] = self.rates[place].fill_(group["lr"])
            return super().__call__(step, inputs, state, when)
        finally:
            for group, before in zip(groups, settings):
                group.update(before)
'''
