"""Short kernel names: what the kernel does, its dtype and tile size, and its library.

`ampere_sgemm_128x64_nn` becomes `gemm f32 128x64 nn (cuBLAS)`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from compiletui.profiling.analysis.kernels.counters import shared_across_counters
from compiletui.profiling.analysis.kernels.fused_names import READ_AT_MOST, FusedName, parse_fusion
from compiletui.profiling.trace.kinds import GRAPH_CALL

_LONGEST = 56
_MOST_DESCRIBED = 1000

_TYPES = {
    "bf16": r"BFloat16|(?<![a-z])b(?:f|float)16|Bfloat16|_tst_|_B_?BS_",
    "fp8": r"Float8|[eE]4m3|[eE]5m2",
    "f16": r"\bHalf\b|__half|\bhalf_t|(?<![a-z])fp?16|_h(?:\d+)?gemm",
    "c64": r"complex<float>",
    "f64": r"\bdouble\b|_dgemm",
    "f32": r"(?<![a-zA-Z])float(?![a-z\d])|(?<![a-z])fp?32|_sgemm|k_SB?_",
    "i64": r"(?<!unsigned )\blong\b",
    "bool": r"\bbool\b",
    "i32": r"(?<!unsigned )\bint\b",
    "u8": r"unsigned char",
}
_FLOATING_TYPES = ("bf16", "fp8", "f16", "c64", "f64", "f32")
_ANY_TYPE = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _TYPES.items())
# Checking the first letter spares trying every pattern at every position.
_TYPE = re.compile(f"(?=[BbFeEHhfcdkliu_])(?:{_ANY_TYPE})")
_LIBRARIES = {
    "NCCL": r"^(void )?[nr]ccl",
    "MSCCL": r"^(void )?msccl",
    "DeepEP": r"^(void )?(deep_ep|dpsk::ep)::|^_ZN7deep_ep",
    "ATen": r"^[^<]*at::native",
    "cuDNN": r"cudnn|xmma_(fprop|dgrad|wgrad)|convolve_|^(void )?(nchw|nhwc|wgrad_|dgrad_|fft2d)",
    "cuBLAS": r"cublas|^nvjet|xmma_gemm|^(ampere|volta|turing|maxwell)_\w*gemm",
    "CUTLASS": r"^(void |_ZN\d+)?cutlass",
    "Tensile": r"^(Custom_)?Cijk_",
    "CUB": r"cub::Device",
    "rocPRIM": r"rocprim::",
    "MIOpen": r"(?i)miopen",
    "vLLM": r"\bvllm::\w+_kernel",
}
# Tile sizes and layouts, in the names that libraries generate.
_GENERATED = re.compile(
    r"xmma_|^nvjet|^(Custom_)?Cijk_|^cutlass(3x)?_|(ampere|volta|turing|maxwell)_|sdpa_sm|^bmm_"
)
_CONVOLUTION_PASS = re.compile(r"(?<![a-z])(?:fprop|dgrad|wgrad)")
_OLD_CONVOLUTION = re.compile(r"scudnn|hcudnn|fp16_s\d+cudnn")
_TILE = re.compile(r"(?:_|tilesize|MT|_t)(\d{2,}x\d+(?:x\d+)?)")
_LAYOUT = re.compile(r"_([nt]{2}|[NT]{3})(?:_|$)")
_TRAITS = re.compile(
    r"winograd|indexed|split_?[Kk]|segment_k(?=_on)|sliced|bias(?=_[NT]{3})|stridedB"
)
# ATen's generic kernels are named for how they launch. The operation is a template argument.
_LAUNCHER = re.compile(r"elementwise|^reduce_kernel$|^multi_tensor_apply|^trampoline_kernel$")
_BOILERPLATE = re.compile(
    r"at|native|c10|std|detail|cuda|templates|memory|binary_internal|gpu_\w+|func_wrapper_t"
    r"|[AB]?(Unary|Binary)Functor|ReduceOp|TensorList\w*|\w*Op(Scalar|List)\w*Functor|unsigned"
    r"|int|long|float|double|bool|char|Half|BFloat16|lambda|operator|const|true|false|rocprim"
    r"|ROCPRIM\w+|\w*_and_transform|\w*GeneratorImpl|UnaryOpFunctor|OpaqueType|TensorIterator\w*"
)
# CUTLASS kernels are wrapped in templates that only compile them for some GPUs.
_ARCHITECTURE_GUARD = re.compile(r"^(?:[\w:]*?enable_\w*sm\d\w*(?:<|, ))+")
# A literal, a back-reference, or the length of the identifier that follows.
_MANGLED_NUMBER = re.compile(r"L[a-z]n?\d+E|[ST]\d[\dA-Z]?_|DF16[b_]|(?P<length>[1-9]\d{0,2})")
_AFTER_FUNCTION = re.compile(r"[<(]")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z][a-zA-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")
_FILLER = re.compile(
    r"(?<![a-z])(cuda|kernel|functor|impl|op|ops|template|cunn|vectorized|launch|wrapped|config)"
    r"(?![a-z])"
)


@shared_across_counters
def short_name(name: str) -> str:
    if fusion := parse_fusion(name):
        return fusion_name(fusion)
    if name.startswith(GRAPH_CALL):
        return "compiled graph"
    if " " in name and not re.match(r"void |[\w:]++[<(]|[^ ]*::|\(anonymous", name):
        return _clipped(name)  # The names of copies and fills are already readable.
    if re.fullmatch(r"\w+::[\w.]+", name):
        return _clipped(name)  # So are operators.
    name = name[:READ_AT_MOST].replace("(anonymous namespace)::", "").removesuffix(".kd")
    library = next((found for found, mark in _LIBRARIES.items() if re.search(mark, name)), "")
    function, arguments = _demangled(name) if name.startswith("_Z") else _split(name)
    described = _clipped(" ".join(filter(None, _describe(function, arguments))) or name)
    return f"{described} ({library})" if library else described


def namespaces(name: str) -> list[str]:
    """The C++ namespaces around a kernel's function, from the outermost."""
    name = name[:READ_AT_MOST]
    if name.startswith("_Z"):
        return _identifiers(name)[0][:-1]
    name = name.replace("(anonymous namespace)::", "").removeprefix("void ")
    return _AFTER_FUNCTION.split(name, maxsplit=1)[0].split("::")[:-1]


def fusion_name(fusion: FusedName, doing: str = "") -> str:
    helping = f"helper for {fusion.serves}" if fusion.serves else "copy"
    number = f" #{fusion.number}" if fusion.number else ""
    language = "C++" if fusion.style == "cpp" else "Triton"
    return f"{_clipped(doing or fusion.operators or helping)}{number} ({language})"


def make_unique(short: Mapping[str, str]) -> dict[str, str]:
    """Makes short names unique, by adding the words in which their full names differ."""
    alike = defaultdict(list)
    for name, label in short.items():
        alike[label].append(name)
    distinct = dict(short)
    for label, names in alike.items():
        if len(names) > 1:
            names.sort()
            for name, mark in zip(names, _differences(names), strict=True):
                distinct[name] = f"{label} [{mark}]"
    return distinct


def _differences(names: list[str]) -> list[str]:
    if len(names) > _MOST_DESCRIBED:
        return _numbered(names)
    words = [re.findall(r"[A-Za-z\d]+", name[:READ_AT_MOST]) for name in names]
    marks: list[tuple[str, ...]] = [() for _ in names]
    for column in zip(*words, strict=False):
        if len(set(column)) == 1:
            continue
        longer = [(*mark, word) for mark, word in zip(marks, column, strict=True)]
        if len(set(longer)) > len(set(marks)):
            marks = longer
    texts = [",".join(mark) for mark in marks]
    if len(set(texts)) == len(names) and max(map(len, texts)) <= _LONGEST // 3:
        return texts
    return _numbered(names)


def _numbered(names: list[str]) -> list[str]:
    return [f"variant {number + 1}" for number in range(len(names))]


def _split(name: str) -> tuple[str, str]:
    """A C++ signature as the function's own name and its template arguments."""
    name = re.sub(r"^void |^std::enable_if<.*?, void>::type ", "", name)
    qualified = _AFTER_FUNCTION.split(name, maxsplit=1)[0]
    *scopes, function = qualified.split("::")
    if function.lower() in ("kernel", "globalkernel") and scopes and "cutlass" not in scopes[0]:
        function = next((scope for scope in reversed(scopes) if scope != "impl"), function)
    arguments = name[len(qualified) :]
    return function, arguments.rpartition(">(")[0] if arguments.startswith("<") else ""


def _identifiers(name: str) -> list[list[str]]:
    """The qualified names in a mangled name, in which each identifier follows its own length."""
    groups: list[list[str]] = [[]]
    position = 0
    end = 0
    while found := _MANGLED_NUMBER.search(name, position):
        position = found.end()
        if length := found["length"]:
            if end and found.start() > end:
                groups.append([])
            groups[-1].append(name[position : position + int(length)])
            end = position = position + int(length)
    return groups


def _demangled(name: str) -> tuple[str, str]:
    """As `_split`, for a mangled name."""
    groups = _identifiers(name)
    tile = re.search(r"GemmShapeILi(\d+)ELi(\d+)ELi(\d+)", name)
    arguments = ", ".join("::".join(group) for group in groups[1:])
    if tile:
        arguments += f"_{'x'.join(tile.groups())}"
    function = groups[0][-1] if groups[0] else name
    return function, f"<{arguments}"


def _describe(function: str, arguments: str) -> Iterable[str]:
    if re.fullmatch(r"Kernel\d?|device_kernel", function) and arguments:
        function, _ = _split(re.split(r"[,>]", _ARCHITECTURE_GUARD.sub("", arguments[1:]))[0])
        if function.startswith("ImplicitGemm"):
            return _generated(arguments.lower().replace("conv2d", "_").replace("tfloat32", "tf32"))
        if function == "GemmUniversal" and "GroupProblemShape" in arguments:
            return "grouped gemm", _type(arguments)
    if _GENERATED.search(function):
        return _generated(function)
    if collective := re.match(r"(?:[nr]|ms)ccl(?:Dev)?Kernel_([A-Za-z]+)_?(\w*)", function):
        return collective[1], re.sub(r"_(?!t$)", " ", collective[2]).lower()
    if not _LAUNCHER.search(function):
        is_cpp = arguments or function.endswith("Kernel")
        return _plain(function) if is_cpp else function, _type(arguments)
    inner = [w for w in re.findall(r"\b[A-Za-z_]\w*", arguments) if not _BOILERPLATE.fullmatch(w)]
    doing = _plain(inner[0] if inner else function).replace("on_self_", "scalar_")
    if function.startswith("multi_tensor"):
        return "foreach", doing, _type(arguments)
    # These two launchers take the inputs that cannot be loaded as vectors.
    manner = ""
    if re.match(r"elementwise_kernel(_manual|$)", function):
        manner = "strided"
    elif function.startswith("unrolled"):
        manner = "unrolled"
    without_indices = re.sub(r"lambda\(int[^)]*\)|^<int,|, bool\)", "", arguments)
    return doing, _type(without_indices), manner


def _generated(name: str) -> Iterable[str]:
    if "sdpa" in name:
        yield "attention backward" if "bprop" in name else "attention"
    elif which := _CONVOLUTION_PASS.search(name):
        yield f"conv {which[0]}"
    else:
        yield "conv" if _OLD_CONVOLUTION.search(name) else "gemm"
    if "sdpa" not in name:  # cuDNN's attention says f16 for bfloat16 too.
        yield "tf32" if re.search("tf32|tensorop_s1688gemm", name) else _type(name)
    for pattern in (_TILE, _LAYOUT):
        if found := pattern.search(name):
            yield found[1].lower()
    if sides := re.search(r"Cijk_A(il|li)k_B(lj|jl)k", name):
        yield ("t" if sides[1] == "li" else "n") + ("t" if sides[2] == "jl" else "n")
    yield from dict.fromkeys(_TRAITS.findall(name))


def _plain(identifier: str) -> str:
    snake = _WORD_BREAK.sub("_", identifier.replace("splitK", "splitk_")).lower()
    snake = re.sub(r"^bn_", "batch_norm_", snake).replace("_1c11", "")
    return "_".join(filter(None, _FILLER.sub("", snake).split("_"))) or identifier


def _type(text: str) -> str:
    """The first floating-point type in the text or, if there is none, the first type."""
    found = [str(match.lastgroup) for match in _TYPE.finditer(text)]
    floating = [name for name in found if name in _FLOATING_TYPES]
    return next(iter(floating or found), "")


def _clipped(text: str) -> str:
    """Cuts the middle, since generated names differ as often at the end as at the start."""
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 23]}...{text[-20:]}"
