"""Faults of dtype and precision, each beside the remedy that its rule advises, as (function, arguments)."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Pair(NamedTuple):
    code: str
    before: tuple
    after: tuple
    chip: str = "v5e"
    x64: bool = False


def arrays(dtype, *shapes):
    return [jax.ShapeDtypeStruct(shape, jnp.dtype(dtype)) for shape in shapes]


def mlp(x, up, down, precision=None):
    return jnp.dot(jax.nn.relu(jnp.dot(x, up, precision=precision)), down, precision=precision)


def product(a, b, precision=None):
    return jnp.dot(a, b, precision=precision)


def by_parts(a, real):
    return jax.lax.complex(a.real @ real, a.imag @ real)


def attention(sqrt, q, k, v):
    return jax.nn.softmax(q @ k.mT / sqrt(q.shape[-1])) @ v


def positioned(dtype, x, up, down):
    x = x + jnp.sin(jnp.arange(x.shape[1])[:, None] / jnp.arange(1, 1 + x.shape[2])).astype(dtype)
    for _ in range(2):
        x = x + mlp(x, up, down)
    return x


def layers(dtype, x, up, down):
    """f32 master weights, as Flax's `Dense` treats them with and without `dtype`."""
    for _ in range(2):
        x = x + mlp(x, up.astype(dtype), down.astype(dtype))
    return x


def quantized(x, w, scale):
    return (x @ w.astype(x.dtype)) * scale


def _eight_bits(chip, dtype, side=16384):
    """Too large to prefetch into VMEM, which would take the reading out of the compiler's cycles."""
    x, w, scale = arrays("bfloat16", (16, side), (side, side), (side,))
    return Pair("TPU406", (product, [x, w]), (quantized, [x, *arrays(dtype, w.shape), scale]), chip)


SQUARES = (1024, 1024), (1024, 1024)
MLP = arrays("float32", (1024, 1024), (1024, 1024), (1024, 1024))
HEADS = arrays("bfloat16", *[(8, 8, 1024, 128)] * 3)
STREAM = arrays("bfloat16", (32, 1024, 512), (512, 1024), (1024, 512))
MASTER = [STREAM[0], *arrays("float32", (512, 1024), (1024, 512))]
COMPLEX_BY_REAL = [*arrays("complex64", (2048, 2048)), *arrays("float32", (2048, 2048))]
F64, F32, C64 = (arrays(dtype, *SQUARES) for dtype in ("float64", "float32", "complex64"))
PAIRS = {
    "f64_to_f32": Pair("TPU402", (product, F64), (product, F32), x64=True),
    "f64_to_highest": Pair("TPU402", (product, F64), (partial(product, precision="highest"), F32), x64=True),
    "complex_to_real": Pair("TPU402", (product, C64), (product, F32), "v4"),
    "complex_by_parts": Pair("TPU402", (product, COMPLEX_BY_REAL), (by_parts, COMPLEX_BY_REAL)),
    "numpy_scalar": Pair("TPU403", (partial(attention, np.sqrt), HEADS), (partial(attention, math.sqrt), HEADS)),
    "position_table": Pair(
        "TPU403", (partial(positioned, "float32"), STREAM), (partial(positioned, "bfloat16"), STREAM)
    ),
    "layer_dtype": Pair("TPU403", (partial(layers, "float32"), MASTER), (partial(layers, "bfloat16"), MASTER)),
    "highest_to_default": Pair("TPU404", (partial(mlp, precision="highest"), MLP), (mlp, MLP)),
    "highest_to_high": Pair("TPU404", (partial(mlp, precision="highest"), MLP), (partial(mlp, precision="high"), MLP)),
    **{f"int8_{chip}": _eight_bits(chip, "int8") for chip in ("v3", "v4", "v5e", "v6e")},
    "fp8_v6e": _eight_bits("v6e", "float8_e4m3fn"),
    "fp8_v7x": _eight_bits("v7x", "float8_e4m3fn", 8192),
}
