# tpulint model.py --target 'cutoff(f32[128, 32768])'
import jax.numpy as jnp


def cutoff(logits):
    return jnp.sort(logits, axis=-1)[:, -40:]
