# tpulint run model.py
import jax
import jax.numpy as jnp

w = jnp.ones((128, 128))
for rate in (0.1, 0.05, 0.01):
    step = jax.jit(lambda w: w - rate * (w @ w))
    w = step(w)
