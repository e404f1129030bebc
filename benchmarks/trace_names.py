"""What 100,000 distinct kernel names cost, against the same trace with only 100 names.

    python benchmarks/trace_names.py

Each figure is a whole command, with the trace's columns already cached.
"""

import argparse
import json
import tempfile
from pathlib import Path

from trace_open import measure, report

KERNELS = 100_000
_NAMES = (
    "triton_poi_fused_add_mul_relu_{}",
    "triton_red_fused_native_layer_norm_{}",
    "void at::native::vectorized_elementwise_kernel<4, at::native::Op{}Functor<float>, "
    "std::array<char*, 2ul> >(int, std::array<char*, 2ul>)",
    "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x{}x64_execute_segment_k_off_kernel",
    "custom_kernel_{}",
)


def write_trace(path: Path, names: int) -> Path:
    events = []
    for index in range(KERNELS):
        number, start = index % names, 1000 + 20 * index
        name = _NAMES[number % len(_NAMES)].format(number)
        span = {"ph": "X", "pid": 1, "tid": 1, "args": {"correlation": index}}
        events += [
            span | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": start, "dur": 2},
            span | {"cat": "kernel", "name": name, "pid": 0, "ts": start + 5, "dur": 1 + index % 9},
        ]
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch)
        few, many = (write_trace(cache / f"{names}.json", names) for names in (100, KERNELS))
        for trace in (few, many):
            report(trace, cache)
        costs = {
            "kernels, 100 names": report(few, cache),
            "kernels, 100,000 names": report(many, cache),
            "diff, 100,000 names": measure(["-m", "compiletui", "diff", *[str(many)] * 2], cache),
        }
    for name, cost in costs.items():
        print(f"{name:24}{cost.seconds:7.2f} s {cost.cpu_seconds:7.2f} s CPU")
    baseline, kernels, _ = (cost.cpu_seconds for cost in costs.values())
    print(f"kernels, 100,000 / 100 names {kernels / baseline:.1f}")


if __name__ == "__main__":
    main()
