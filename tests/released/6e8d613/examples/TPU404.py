# tpulint model.py --target 'layer(f32[4096, 1024], f32[1024, 2048])'
import jax

jax.config.update("jax_default_matmul_precision", "highest")


def layer(x, w):
    return jax.nn.relu(x @ w)
