# tpulint run model.py
import jax
import jax.numpy as jnp

w = jnp.ones((128, 128))
step = jax.jit(lambda w: (w @ w, w.sum()))
for i in range(100):
    w, loss = step(w)
    print(float(loss))
