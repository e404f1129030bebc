"""What the name of one of Inductor's kernels says about it."""

import re
from dataclasses import dataclass
from functools import lru_cache

READ_AT_MOST = 2000
"""How much of a kernel's name is read. Inductor's are far shorter, and matching takes time."""
_NAME = re.compile(
    r"(?:graph_\d+_)?(?:triton_(?P<style>poi|red|per|spl|tem|for|mix|unk)|cpp)_fused"
    r"(?P<operators>(?:_\w*?)??)(?:_(?P<number>\d+))?(?:_\d+[dce]\w*)?(?:\.kd)?"
)
# A kernel that only prepares a library call's input, or adds its bias, is named after that call.
_LIBRARY_CALL = re.compile(
    r"(?<![a-z])(?:convolution(?:_backward)?|addmm|baddbmm|(?:scaled_|int_)?b?mm"
    r"|scaled_dot_product_[a-z]+_attention(?:_for_cpu)?(?:_backward)?)(?![a-z])"
)
_NO_WORK = re.compile(
    r"(?<![a-z])(?:(?:unsafe_)?view|reshape|permute|transpose|t|expand|(?:un)?squeeze|alias|detach"
    r"|native|legit|no_training|functional|with_indices|prepare_softmax_online)(?![a-z0-9])"
)


@dataclass(frozen=True)
class FusedName:
    """The parts of a name such as `triton_poi_fused_add_relu_3`."""

    style: str
    """Inductor's abbreviation, such as `poi` (pointwise) or `tem` (template); `cpp` on the CPU."""
    operators: str
    """The operators that it computes, joined by underscores. They hold underscores themselves."""
    serves: str
    """The library call that it is named after but does not compute, if any."""
    number: str


@lru_cache(maxsize=1 << 17)
def parse_fusion(name: str) -> FusedName | None:
    if len(name) > READ_AT_MOST or not (found := _NAME.fullmatch(name)):
        return None
    style = found["style"] or "cpp"
    return FusedName(style, *_computed_and_served(style, found["operators"]), found["number"] or "")


@lru_cache(maxsize=1 << 14)
def _computed_and_served(style: str, operators: str) -> tuple[str, str]:
    operators = _NO_WORK.sub("", operators)
    call = None if style == "tem" else _LIBRARY_CALL.search(operators)
    if call:
        operators = _LIBRARY_CALL.sub("", operators)
    return "_".join(filter(None, operators.split("_"))), call[0] if call else ""
