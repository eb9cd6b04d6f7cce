"""Print the CPU seconds that the compiler takes over an SVD and over its alternatives, one JSON line each."""

import json
import time

from offline import compile_for, jax


def newton_schulz(a):
    """The polar factor, by matmuls alone."""
    start = a / jax.numpy.linalg.norm(a)
    return jax.lax.fori_loop(0, 20, lambda _, x: 1.5 * x - 0.5 * x @ (x.conj().T @ x), start)


CALLS = {
    "svd": lambda a: jax.numpy.linalg.svd(a, full_matrices=False),
    "singular_values": lambda a: jax.numpy.linalg.svd(a, compute_uv=False),
    "polar": lambda a: jax.scipy.linalg.polar(a, method="qdwh"),
    "newton_schulz": newton_schulz,
    "qr": jax.numpy.linalg.qr,
}
CASES = [
    *((name, (side, side), "float32") for side in (32, 128) for name in CALLS),
    *((name, (128, 128), "complex64") for name in ("svd", "polar")),
    *((name, (side, side), "float32") for side in (256, 512) for name in ("newton_schulz", "qr", "polar", "svd")),
]

compile_for("v5e", lambda a: a @ a, [jax.ShapeDtypeStruct((8, 8), "float32")])
for name, shape, dtype in CASES:
    start = time.process_time()
    compile_for("v5e", CALLS[name], [jax.ShapeDtypeStruct(shape, dtype)])
    seconds = round(time.process_time() - start, 1)
    print(json.dumps({"chip": "v5e", "call": name, "shape": shape, "dtype": dtype, "seconds": seconds}), flush=True)
