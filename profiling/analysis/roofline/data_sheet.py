"""The peak FLOP/s that NVIDIA publishes for common GPUs, over which MFU is taken.

All are dense: a figure that is printed "with sparsity" is twice these. GeForce cards have the rate
with float32 accumulation, which PyTorch uses.
"""

import re

_ARITHMETIC = ("float32", "tf32", "float16", "bfloat16", "float8")
# In TFLOP/s, by the whole name that the driver gives, so that a MIG slice or a laptop's chip has
# none. A card without TF32 runs in float32 whatever the flags say.
_TERAFLOPS: dict[str, tuple[float | None, ...]] = {
    r"V100-SXM2-\d+GB": (15.7, 15.7, 125, None, None),
    r"V100-PCIE-\d+GB": (14, 14, 112, None, None),
    r"T4": (8.1, 8.1, 65, None, None),
    r"A10": (31.2, 62.5, 125, 125, None),
    r"A100(-SXM4-\d+GB|-PCIE-\d+GB| 80GB PCIe)": (19.5, 156, 312, 312, None),
    r"L4": (30.3, 60, 121, 121, 242),
    r"L40S": (91.6, 183, 362, 362, 733),
    r"H100 80GB HBM3|H200": (66.9, 494.7, 989.4, 989.4, 1978.9),
    r"H100 PCIe": (51.2, 378, 756, 756, 1513),
    r"H100 NVL": (60, 417.5, 835.5, 835.5, 1670.5),
    r"B200": (75, 1100, 2250, 2250, 4500),
    r"GeForce RTX 3090": (35.6, 35.6, 71, 71, None),
    r"GeForce RTX 4090": (82.6, 82.6, 165.2, 165.2, None),
}


def peak_flops_per_s(gpu: str, arithmetic: str) -> float | None:
    """None for a card, or a kind of arithmetic on it, that the table lacks."""
    name = gpu.removeprefix("NVIDIA ").removeprefix("Tesla ")
    for pattern, rates in _TERAFLOPS.items():
        if re.fullmatch(pattern, name):
            rate = dict(zip(_ARITHMETIC, rates, strict=True)).get(arithmetic)
            return rate * 1e12 if rate else None
    return None
