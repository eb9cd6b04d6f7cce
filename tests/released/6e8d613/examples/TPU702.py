# tpulint model.py --tpu v5e-8 --select TPU1,TPU702 --target 'layer(bf16[4096, 4096])'
import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

mesh = jax.make_mesh((8,), ("model",), (jax.sharding.AxisType.Auto,))
up = jax.device_put(jnp.zeros((4096, 1280), "bfloat16"), NamedSharding(mesh, P(None, "model")))


def layer(x):
    return jax.nn.relu(x @ up) @ up.T
