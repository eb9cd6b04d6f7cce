# tpulint model.py --target 'layer(bf16[4, 4096], bf16[4096, 16384])'
import jax


def layer(x, w):
    return jax.nn.relu(x @ w)
