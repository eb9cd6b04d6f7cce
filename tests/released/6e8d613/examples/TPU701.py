# tpulint model.py --tpu v5e-8 --target 'layer(bf16[512, 1024], bf16[1024, 100])'
import jax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

mesh = jax.make_mesh((8,), ("model",), (jax.sharding.AxisType.Auto,))


def layer(x, w):
    return jax.lax.with_sharding_constraint(x @ w, NamedSharding(mesh, P(None, "model"))).sum()
