# tpulint model.py --target 'propagate(f32[2048, 2048])'
import jax
import numpy as np

jax.config.update("jax_enable_x64", True)


def propagate(state):
    return np.tri(2048) @ state
