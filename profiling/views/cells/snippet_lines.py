"""The lines that reproduce a cell in one's own code."""

from collections import Counter
from collections.abc import Mapping

from compiletui.profiling.backends import AS_WRITTEN, EAGER, BackendSpec, ScopeName
from compiletui.profiling.records.compilation import Compilation, EventKind, Scope
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.views.cells import graph_lines, scope_lines
from compiletui.profiling.views.cells.scope_lines import code, compile_call
from compiletui.workloads import files
from compiletui.workloads.parameters import UNIVERSAL, Mode, Value, with_defaults

_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
_LIMITS = {"recompile_limit": 8, "accumulated_recompile_limit": 256}
"""How many versions of one function Dynamo compiles by default."""
_MAKE_FX = "from torch.fx.experimental.proxy_tensor import make_fx"
_REACHED_THROUGH_TORCH = (
    "import torch",
    "import torch._dynamo.config",
    "import torch._inductor.config",
)
_SCRIPT = "torch.jit.script(model)"
_OR_TRACE = "  # or, if that fails, torch.jit.trace(model, inputs)"
# A scheduler that is made later fails, since it expects `step` to be a method.
_SCHEDULER = "# With an LR scheduler, make it before this line, and pass lr as a tensor."
_FROZEN = "# Only for weights that never change: this keeps those of its first call."
_PTXAS = (
    "# On torch 2.11, autotuning takes far longer unless TRITON_PTXAS_PATH is",
    "# set to bin/ptxas in torch's folder.",
)

# For each backend that does not go through torch.compile: its imports, and its lines.
_WITHOUT_DYNAMO: dict[str, tuple[list[str], list[str]]] = {
    EAGER: ([], ["compiled = model"]),
    AS_WRITTEN: ([], ["compiled = model"]),
    "aot-nop": (
        ["from functorch.compile import compiled_module, nop"],
        ["compiled = compiled_module(model, nop, nop)"],
    ),
    "fx": ([_MAKE_FX], ["compiled = make_fx(model)(*inputs)"]),
    "fx-cse": (
        ["from torch._functorch.compile_utils import fx_graph_cse", _MAKE_FX],
        [
            "traced = make_fx(model)(*inputs)",
            "compiled = torch.fx.GraphModule(traced, fx_graph_cse(traced.graph))",
        ],
    ),
    "torchscript": ([], [f"compiled = {_SCRIPT}{_OR_TRACE}"]),
    "torchscript-frozen": (
        [],
        [f"script = {_SCRIPT}{_OR_TRACE}", "compiled = torch.jit.optimize_for_inference(script)"],
    ),
    "onnxruntime": (
        [],
        ["compiled = torch.onnx.export(model, inputs, dynamo=True)  # returns a sequence"],
    ),
}


def snippet_of(plan: CellPlan, compilation: Compilation | None = None) -> str:
    """For a script, the lines to add to it. For a workload, its set-up and one whole step.

    `compilation` says which modules and functions the backend's scope matched.
    """
    choice = BackendSpec.parse(plan.backend)
    compilation = compilation or Compilation(first_call_s=0)
    matches_modules = choice.skips or set(choice.scopes) - {ScopeName.WHOLE}
    if matches_modules and compilation.scope is None:
        return "# This cell did not compile, so the modules that its options match are unknown.\n"
    if choice.captures_step and plan.in_script:
        return "# graph=step is for a workload, so there are no lines for a script.\n"
    snippet = _Snippet(plan, choice, compilation)
    paragraphs = snippet.for_a_script() if plan.in_script else snippet.for_a_workload()
    if not paragraphs:
        return "# Leave your script as it is.\n"
    if imports := snippet.imports():
        paragraphs.insert(0, imports)
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


class _Snippet:
    """Writes the paragraphs of one cell's snippet, each a list of lines."""

    def __init__(self, plan: CellPlan, choice: BackendSpec, compilation: Compilation) -> None:
        self._choice, self._compilation = choice, compilation
        self._params = _universal(plan.params)
        self._scope = compilation.scope or Scope(calls_model=True)
        self._variables = compilation.variables
        self._device_type = plan.device.partition(":")[0]
        self._marks_steps = choice.cuda_graphs and self._device_type == "cuda"

    def imports(self) -> list[str]:
        """Inside a function, an import would make `torch` a local, and break the lines above it."""
        needed, _ = _WITHOUT_DYNAMO.get(self._choice.name, ([], []))
        if self._choice.backend.dynamo:
            needed, _ = _compile_arguments(self._choice, self._compilation.added_options)
            needed = [*needed, *scope_lines.imports(self._scope)]
        if self._choice.captures_step:
            needed = [*needed, *graph_lines.IMPORTS]
        lines = ["import torch", *dict.fromkeys(needed)]
        if self._variables.function is None:
            return lines
        if self._variables.has_torch:
            lines = [line for line in lines if line not in _REACHED_THROUGH_TORCH]
        return ["# At the top of the file.", *lines] if lines else []

    def for_a_script(self) -> list[list[str]]:
        """The script keeps its own loop, with its modes and its autocast."""
        scope, variables = self._scope, self._variables
        once = [*self._notes(), *_setup(self._params)]
        if self._choice.backend.dynamo:
            once += self._compiling_parts()
            if not (scope.modules or scope.functions):
                model = scope_lines.variable("", variables)
                once.append(f"{model}.compile({', '.join(self._arguments())})")
        once += self._optimizer_lines()
        if not once:
            return []
        opening = "# Once, before your loop."
        if variables.function:
            function = scope_lines.identifier(variables.function)
            opening = f"# Once, in {function}(), before your loop."
        if not scope_lines.own_name("", variables):
            opening += " `model` is your module."
        paragraphs = [[opening, *once]]
        if self._marks_steps:
            heading = "# At the start of each step, the first one too."
            paragraphs.append([heading, *_mark(self._params)])
        return paragraphs

    def for_a_workload(self) -> list[list[str]]:
        scope, params = self._scope, self._params
        once = ["# Once. `model` is your module and `inputs` its arguments."]
        entry = "model"
        if (scope.modules or scope.skipped) and not scope.calls_model:
            entry = "step"
            once.append("# `step` stands for your own code that calls the model.")
        once += [*self._notes(), *_setup(params)]
        once.append("model.eval()" if params["mode"] == Mode.INFERENCE else "model.train()")
        if self._choice.backend.dynamo:
            once += self._compiling_parts()
            if not scope.modules:
                once.append(f"compiled = {compile_call(entry, self._arguments())}")
        else:
            once += _WITHOUT_DYNAMO.get(self._choice.name, ([], []))[1]
        once += self._optimizer_lines()

        called = entry if scope.modules else "compiled"
        step = _step(called, params, self._device_type)
        if self._choice.captures_step:
            has_loss = self._compilation.has_loss
            once += graph_lines.definitions(called, params, self._device_type, has_loss)
            step = [graph_lines.EACH_STEP]
        elif self._marks_steps:
            step = [*_mark(params), *step]
        return [once, ["# In each step.", *step]]

    def _notes(self) -> list[str]:
        notes = scope_lines.legend(self._scope, self._variables)
        notes += _own_compiles(self._choice, self._compilation)
        if self._choice.is_frozen:
            notes.append(_FROZEN)
        if self._choice.autotunes and self._device_type == "cuda":
            notes += _PTXAS
        return notes

    def _arguments(self) -> list[str]:
        return _compile_arguments(self._choice, self._compilation.added_options)[1]

    def _compiling_parts(self) -> list[str]:
        """Torch's settings, and the modules and functions that are compiled one by one."""
        parts = scope_lines.lines(self._scope, self._arguments(), self._variables)
        return [*_settings(self._choice, self._compilation), *parts]

    def _optimizer_lines(self) -> list[str]:
        choice = self._choice
        names = [name for name in self._variables.optimizers if scope_lines.is_reference(name)]
        lines = _optimizer(self._params, choice, names)
        if choice.captures_step:
            lines += graph_lines.learning_rate(self._params)
        if choice.backend.dynamo and choice.compiles_optimizer:
            arguments = _optimizer_arguments(choice, self._compilation.added_options)
            lines.append(_SCHEDULER)
            for name in names or ["optimizer"]:
                lines.append(f"{name}.step = {compile_call(f'{name}.step', arguments)}")
        return lines


def _mark(params: Mapping[str, Value]) -> list[str]:
    """A mark between accumulated batches would free the gradients of the earlier ones."""
    mark = "torch.compiler.cudagraph_mark_step_begin()  # clone outputs that you keep"
    if params["mode"] != Mode.TRAIN:
        return [mark]
    return ["# With gradient accumulation, call this only before a step's first batch.", mark]


def _universal(params: Mapping[str, Value]) -> dict[str, Value]:
    """A workload may give a universal name values of its own, which only it understands."""

    def usual(name: str, value: Value) -> bool:
        known = UNIVERSAL[name]
        return value in known.choices if known.choices else type(value) is type(known.default)

    return with_defaults({n: v for n, v in params.items() if n in UNIVERSAL and usual(n, v)})


def _setup(params: Mapping[str, Value]) -> list[str]:
    lines = []
    if params["matmul"] != UNIVERSAL["matmul"].default:
        lines.append(f"torch.set_float32_matmul_precision({code(params['matmul'])})")
    if params["cudnn_benchmark"]:
        lines.append("torch.backends.cudnn.benchmark = True")
    if params["threads"]:
        lines.append(f"torch.set_num_threads({params['threads']})")
    conversions = {}
    if params["dtype"] != UNIVERSAL["dtype"].default:
        conversions[f"torch.{params['dtype']}"] = "x.is_floating_point()"
    if params["channels_last"]:
        conversions["memory_format=torch.channels_last"] = "x.dim() == 4"
    for target, applies in conversions.items():
        lines.append(f"model.to({target})")
        lines.append(f"inputs = tuple(x.to({target}) if {applies} else x for x in inputs)")
    return lines


def _own_compiles(choice: BackendSpec, compilation: Compilation) -> list[str]:
    places = ", ".join(code(place.rpartition("/")[2])[1:-1] for place in compilation.own_compiles)
    verb = "Keep" if choice.name == AS_WRITTEN else "Remove"
    return [f"# {verb} the code's own compile calls: {places}."] if places else []


def _optimizer(params: Mapping[str, Value], choice: BackendSpec, own: list[str]) -> list[str]:
    """The line that makes the optimizer, where the cell did more than use a plain one.

    `own` are the script's names for its optimizers.
    """
    name, _, fused = str(params["optimizer"]).partition("-")
    if own:
        return _fused_again(own) if fused else []
    is_changed = fused or choice.compiles_optimizer or choice.captures_step
    if params["mode"] != Mode.TRAIN or name not in _OPTIMIZERS or not is_changed:
        return []
    arguments = "model.parameters(), fused=True" if fused else "model.parameters()"
    if choice.captures_step and name != "sgd":
        arguments += ", capturable=True"
    # A second optimizer would silently lose the first one's scheduler and loaded state.
    kept = "your arguments, except foreach" if fused else "your arguments"
    return [
        f"# This replaces the line that makes your optimizer. Keep {kept}.",
        f"optimizer = torch.optim.{_OPTIMIZERS[name]}({arguments})",
    ]


def _fused_again(optimizers: list[str]) -> list[str]:
    """Makes each again from its own groups, which hold its weights and all its arguments."""
    lines = ["# Right after you make your optimizer, before a scheduler or anything else gets it."]
    for name in optimizers:
        groups = f'[group | {{"fused": True, "foreach": None}} for group in {name}.param_groups]'
        lines += [
            f'if "fused" in {name}.defaults:',
            f"    {name} = type({name})(",
            f"        {groups},",
            "        fused=True,",
            "    )",
        ]
    return lines


def _settings(choice: BackendSpec, compilation: Compilation) -> list[str]:
    """Assignments to torch's global settings."""
    lines = []
    if choice.freezes:
        lines.append("torch._inductor.config.freezing = True  # as an option it comes too late")
    if compilation.scope and compilation.scope.modules:
        most = _most_versions(compilation)
        for name, default in _LIMITS.items():
            if most > default and f"dynamo.{name}" not in choice.options:
                lines.append(f"torch._dynamo.config.{name} = {2 * most}  # shared by the modules")
    for name, value in choice.torch_settings.items():
        package, _, setting = name.partition(".")
        lines.append(f"torch._{package}.config.{scope_lines.dotted(setting)} = {code(value)}")
    return lines


def _most_versions(compilation: Compilation) -> int:
    """How often its most recompiled function was compiled. A region is named FRAME/VERSION."""
    regions = (event.region or "" for event in compilation.events if event.kind is EventKind.GRAPH)
    versions = Counter(region.partition("/")[0] for region in regions)
    return max(versions.values(), default=0)


def _compile_arguments(
    choice: BackendSpec, added_options: dict[str, Value]
) -> tuple[list[str], list[str]]:
    """The imports that `torch.compile` needs, and its arguments, each as `name=value`."""
    backend, options = choice.backend, added_options | choice.compiler_options
    packages = dict.fromkeys(name.partition(".")[0] for name in choice.torch_settings)
    imports = [f"import torch._{package}.config" for package in packages]
    arguments = {name: code(value) for name, value in choice.dynamo_options.items()}
    if files.is_file(choice.name):
        path, _, function = choice.name.rpartition(":")
        imports.append("from runpy import run_path")
        arguments["backend"] = f"run_path({code(path)})[{code(function)}]"
    elif choice.name == "tvm":
        imports.append("from compiletui.profiling.capture.backends import tvm  # not a stable name")
        arguments |= {"backend": "tvm.backend", "dynamic": "False"}
    elif backend.dynamo != "inductor":
        imports += [f"import {package}" for package in backend.packages]
        arguments["backend"] = code(backend.dynamo)
    if choice.freezes:
        imports.append("import torch._inductor.config")
        del options["freezing"]
    if options:
        listed = ", ".join(f"{code(name)}: {code(value)}" for name, value in options.items())
        arguments["options"] = f"{{{listed}}}"
        if backend.mode:
            imports.append("from torch._inductor import list_mode_options")
            arguments["options"] = f"list_mode_options({code(backend.mode)}) | {{{listed}}}"
    elif backend.mode:
        arguments["mode"] = code(backend.mode)
    return imports, [f"{name}={value}" for name, value in sorted(arguments.items())]


def _optimizer_arguments(choice: BackendSpec, added_options: dict[str, Value]) -> list[str]:
    """An optimizer's step always has a graph break, so it is compiled without `fullgraph`."""
    options = {name: value for name, value in choice.options.items() if name != "fullgraph"}
    _, arguments = _compile_arguments(BackendSpec(choice.name, options), added_options)
    return arguments


def _step(called: str, params: Mapping[str, Value], device_type: str) -> list[str]:
    contexts = ["torch.no_grad()"] if params["mode"] == Mode.INFERENCE else []
    if params["autocast"] != UNIVERSAL["autocast"].default:
        contexts.append(f"torch.autocast({code(device_type)}, torch.{params['autocast']})")
    call = f"output = {called}(*inputs)"
    lines = [f"with {', '.join(contexts)}:", f"    {call}"] if contexts else [call]
    if params["mode"] == Mode.TRAIN:
        lines.append("# Then backward and the optimizer's step, as without compiling.")
    return lines
