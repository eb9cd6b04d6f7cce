import jax
import jax.numpy as jnp

HIDDEN = 300


@jax.jit
def mlp(x, up, down):
    hidden = jax.nn.gelu(x @ up)
    return hidden @ down


if __name__ == "__main__":
    mlp(jnp.ones((4096, 1024)), jnp.ones((1024, HIDDEN)), jnp.ones((HIDDEN, 1024)))
