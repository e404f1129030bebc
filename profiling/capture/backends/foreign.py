"""Makes the results of another runtime, such as ONNX Runtime, look like PyTorch's own."""

from torch import Tensor


def laid_out(result: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Gives a contiguous result eager's strides, unless those are a broadcast's."""
    if result.stride() == strides or 0 in strides:
        return result
    dimensions = zip(result.shape, result.stride(), strides, strict=True)
    if all(size == 1 or own == wanted for size, own, wanted in dimensions):
        return result
    return result.new_empty_strided(result.shape, strides).copy_(result)
