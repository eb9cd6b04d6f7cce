"""A data-parallel MLP that traces in a moment, as a target and as a script."""

import argparse

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

LAYERS = 4


def layer(x, w):
    return jax.nn.gelu(x @ w[0]) @ w[1]


def step(params, x, remat):
    def loss(params):
        y = x
        for w in params:
            y = (jax.checkpoint(layer) if remat else layer)(y, w)
        return (y.astype("float32") ** 2).mean()

    return jax.tree.map(lambda p, g: p - 0.01 * g, params, jax.grad(loss)(params))


def tpulint_targets(batch, width=1024, remat=False):
    mesh = Mesh(np.array(jax.devices()), ("data",))

    def array(*shape, split=None):
        return jax.ShapeDtypeStruct(shape, "bfloat16", sharding=NamedSharding(mesh, P(split)))

    params = [(array(width, 4 * width), array(4 * width, width))] * LAYERS
    jitted = jax.jit(lambda params, x: step(params, x, remat), donate_argnums=0)
    return {"step": (jitted, (params, array(batch, width, split="data")))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=256)
    jitted, arguments = tpulint_targets(parser.parse_args().batch)["step"]
    params, x = jax.tree.map(lambda a: jax.numpy.zeros(a.shape, a.dtype, device=a.sharding), arguments)
    for _ in range(3):
        params = jitted(params, x)
