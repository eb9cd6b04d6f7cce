# tpulint model.py --target 'feed_forward(bf16[8192, 1024], bf16[1024, 4096], bf16[4096, 1024], u32[])'
import jax
import jax.numpy as jnp


def feed_forward(x, up, down, seed):
    hidden = jax.nn.relu(x @ up)
    keep = jax.random.bernoulli(jax.random.key(seed), 0.9, hidden.shape)
    return jnp.where(keep, hidden / 0.9, 0) @ down
