"""Print the peak memory of `check` and of `run` on a v5p-8192, over that on a v5p-128.

usage: python benchmarks/slice_memory.py [more options for tpulint]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = """import jax, jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec

mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
rows = NamedSharding(mesh, PartitionSpec("data"))
shape = (128 * jax.device_count(), 1024)

def loss(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w)
    return x.mean()

@jax.jit
def step(weights, x):
    value, grads = jax.value_and_grad(loss)(weights, x)
    return jax.tree.map(jnp.subtract, weights, grads), value

def tpulint_targets():
    weights = [jax.ShapeDtypeStruct((1024, 1024), jnp.bfloat16)] * 8
    return {"step": (step, (weights, jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=rows)))}

if __name__ == "__main__":
    jax.set_mesh(mesh)
    keys = jax.random.split(jax.random.key(0), 8)
    weights = jax.jit(lambda keys: [jax.random.normal(key, (1024, 1024), jnp.bfloat16) for key in keys])(keys)
    for _ in range(5):
        weights, value = step(weights, jnp.zeros(shape, jnp.bfloat16, device=rows))
    print(float(value * 2))
"""


def measure(command, tpu, folder):
    """The peak resident MiB of the largest process, and the seconds."""
    words = [sys.executable, "-m", "tpulint", command, "--tpu", tpu, "--exit-zero", *sys.argv[1:], "model.py"]
    with tempfile.TemporaryDirectory() as cache:
        start, environment = time.perf_counter(), os.environ | {"TPULINT_CACHE_DIR": cache}
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tpulint {command} failed on {tpu}")
    return usage.ru_maxrss / 1024, time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "model.py").write_text(MODEL)
    for command in ("check", "run"):
        (small, quick), (large, slow) = (measure(command, tpu, folder) for tpu in ("v5p-128", "v5p-8192"))
        print(f"{command}: {large:.0f} against {small:.0f} MiB, {large / small:.2f}x; {slow:.1f} against {quick:.1f} s")
