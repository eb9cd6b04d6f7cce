# tpulint model.py --target 'encode(f32[256, 256], f32[512, 128, 256])'
import jax
import jax.numpy as jnp


def encode(w, xs):
    h = xs[0]
    for x in xs:
        h = jnp.tanh(h @ w + x)
    return h
