# tpulint model.py --target 'mix(bf16[16384, 1024], bf16[1024, 1024])'
import jax


def mix(x, w):
    x = jax.nn.relu(x @ w)
    x = x.reshape(512, 32, 32, 32).transpose(0, 3, 2, 1).reshape(16384, 1024)
    return x - x.mean(axis=0)
