# tpulint model.py --target 'orthogonalize(f32[512, 512])'
import jax.numpy as jnp


def orthogonalize(a):
    u, _, vh = jnp.linalg.svd(a, full_matrices=False)
    return u @ vh
