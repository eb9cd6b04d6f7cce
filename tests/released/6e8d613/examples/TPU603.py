# tpulint model.py --target 'step(f32[128, 128])'
import jax


@jax.jit
def step(w):
    w = w @ w
    jax.debug.print("norm {}", w.sum())
    return w
