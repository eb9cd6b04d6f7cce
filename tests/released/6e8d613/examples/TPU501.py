# tpulint model.py --select TPU5 --target 'jax.grad(loss)(bf16[64, 1024, 1024], bf16[65536, 1024])'
import jax


def layer(x, w):
    return x + jax.nn.gelu(x @ w), None


def loss(weights, x):
    return jax.lax.scan(layer, x, weights)[0].sum()
