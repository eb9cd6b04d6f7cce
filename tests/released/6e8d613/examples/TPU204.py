# tpulint run model.py
import jax
import jax.numpy as jnp

w = jnp.ones((128, 128))
step = jax.jit(lambda w, rate: w - rate * (w @ w), static_argnums=1)
for epoch in range(10):
    w = step(w, 2**epoch)
