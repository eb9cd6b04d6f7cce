"""What the recorded programs share: abstract arrays, losses, norms and optimizers."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Step(NamedTuple):
    function: Callable
    arguments: tuple
    donated: tuple[int, ...] = ()


def arrays(dtype):
    return lambda *shape: jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))


bf16, f32, i32, i8, u32 = map(arrays, ("bfloat16", "float32", "int32", "int8", "uint32"))


def step(mode, loss, params, *batch):
    """`mode` is infer, grad, sgd or adam. A trailing ! donates the state."""

    def sgd(params, *batch):
        value, grads = jax.value_and_grad(loss)(params, *batch)
        return jax.tree.map(lambda p, g: p - 0.01 * g, params, grads), value

    def adam(state, *batch):
        params, mean, variance = state
        value, grads = jax.value_and_grad(loss)(params, *batch)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        variance = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, variance, grads)
        params = jax.tree.map(lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), params, mean, variance)
        return (params, mean, variance), value

    function = {"infer": loss, "grad": jax.grad(loss), "sgd": sgd, "adam": adam}[mode.rstrip("!")]
    state = (params,) * 3 if function is adam else params
    return Step(function, (state, *batch), (0,) if mode.endswith("!") else ())


def cross_entropy(logits, labels):
    log_probs = jax.nn.log_softmax(logits.astype(jnp.float32))
    return -(log_probs * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1).mean()


def gathered_cross_entropy(logits, labels):
    logits = logits.astype(jnp.float32)
    return (jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]).mean()


def squared_error(x, target):
    return ((x - target).astype(jnp.float32) ** 2).mean()


def rms_norm(x):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


def normalize(x, affine, axes=-1):
    """Layer norm, or batch norm over other axes, as Flax computes them."""
    wide = x.astype(jnp.float32)
    mean = wide.mean(axes, keepdims=True)
    variance = jnp.maximum(0, (wide**2).mean(axes, keepdims=True) - mean**2)
    return ((wide - mean) * (jax.lax.rsqrt(variance + 1e-5) * affine[0]) + affine[1]).astype(x.dtype)


def dropout(x, key):
    return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)


def convolve(x, kernel, stride=1, groups=1):
    axes = "DHW"[-(x.ndim - 2) :]
    numbers = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * len(axes), "SAME", dimension_numbers=numbers, feature_group_count=groups
    )
