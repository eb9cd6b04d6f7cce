# tpulint model.py --target 'store(bf16[4, 32, 2048, 1024], bf16[32, 1, 1024], i32[])'
import jax
import jax.numpy as jnp


@jax.jit(donate_argnums=0)
def store(cache, new, position):
    layers = [jax.lax.dynamic_update_slice(layer, new, (0, position, 0)) for layer in cache]
    return jnp.stack(layers)
