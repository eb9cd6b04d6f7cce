# tpulint run model.py
import jax
import jax.numpy as jnp

w = jnp.ones((128, 128))
step = jax.jit(lambda w, total: total + (w @ w).sum())
total = 0.0
for _ in range(10):
    total = step(w, total)
