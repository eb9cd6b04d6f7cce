# tpulint model.py --tpu v5e-8 --target 'layer(bf16[32768, 2048], bf16[2048, 2048])'
import jax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

mesh = jax.make_mesh((8,), ("devices",), (jax.sharding.AxisType.Auto,))


@jax.jit(in_shardings=(NamedSharding(mesh, P(None, "devices")), NamedSharding(mesh, P("devices"))))
def layer(x, w):
    return x @ w
