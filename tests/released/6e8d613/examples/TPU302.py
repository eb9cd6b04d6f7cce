# tpulint model.py --target 'rotate(bf16[8192, 32, 64], bf16[8192, 1, 32], bf16[8192, 1, 32])'
import jax.numpy as jnp


def rotate(q, cos, sin):
    a, b = q[..., 0::2], q[..., 1::2]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
