# tpulint model.py --target 'pick(f32[512, 4, 128, 128], i32[512, 128, 128])'
import jax.numpy as jnp


def pick(maps, choice):
    return jnp.take_along_axis(maps, choice[:, None], axis=1)[:, 0]
