# tpulint model.py --target 'spread(bf16[65536, 128], bf16[128, 4096])'
import jax.numpy as jnp


def spread(x, w):
    h = jnp.dot(x, w, preferred_element_type=jnp.float32)
    return ((h - h.mean(0)) ** 2).mean(0)
