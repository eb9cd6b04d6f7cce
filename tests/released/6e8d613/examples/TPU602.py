# tpulint run model.py
import jax
import jax.numpy as jnp

params = [jnp.ones((128, 128))] * 6
gradients = jax.jit(jax.grad(lambda params: jnp.linalg.multi_dot(params).sum()))
for _ in range(100):
    params = jax.tree.map(lambda p, g: p - 0.1 * g, params, gradients(params))
