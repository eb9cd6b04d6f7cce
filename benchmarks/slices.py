"""Print how much longer linting takes for 256 devices than for one, as the best of three runs of each.

usage: python benchmarks/slices.py
"""

import subprocess
import sys
import time
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = {
    "linen_encoder.py": ("--train", "--target", "Encoder()(i32[2048, 128])"),
    "nnx_llama.py": ("--target", "model(i32[256, 1024])"),
    "haiku_resnet.py": ("--train",),
}


def seconds(name, tpu):
    command = [sys.executable, "-m", "tpulint", FIXTURES / name, "--tpu", tpu, "--no-cache", "--exit-zero"]
    start = time.perf_counter()
    subprocess.run([*command, *CASES[name]], check=True, capture_output=True)
    return time.perf_counter() - start


for name in CASES:
    one, many = map(min, zip(*([seconds(name, tpu) for tpu in ("v5e", "v5e-256")] for _ in range(3))))
    print(f"{name}: {one:.1f} s for one device, {many:.1f} s for 256: {many / one:.2f}x")
