# tpulint run model.py
import jax
import jax.numpy as jnp

table = jnp.ones((4096, 4096))
lookup = jax.jit(lambda x: x @ table)
lookup(jnp.ones((128, 4096)))
