# tpulint model.py --tpu v5e-8 --target 'logits(bf16[512, 4096])'
import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

mesh = jax.make_mesh((8,), ("model",))
head = jax.device_put(jnp.zeros((4096, 131072), "bfloat16"), NamedSharding(mesh, P()))


def logits(x):
    return x @ head
