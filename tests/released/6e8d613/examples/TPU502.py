# tpulint model.py --target 'step(f32[8192, 8192], bf16[1024, 8192])'
import jax


@jax.jit
def step(w, x):
    return w - 0.01 * jax.grad(lambda w: ((x @ w) ** 2).mean())(w)
