"""Prints the results of what scripts do with a slice's devices. Its argument is how many of the 8 may be real."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from tpulint.worker.compat import pmap, virtual

virtual.MOST_REAL_DEVICES = int(sys.argv[1])
virtual.make_devices(8)
pmap.modernise_pmap()


def show(name, value):
    sharding = value.sharding
    data = jax.random.key_data(value) if jnp.issubdtype(value.dtype, jax.dtypes.prng_key) else value
    ids = sorted(device.id for device in sharding.device_set)
    print(name, jax.typeof(value), ids, sharding.shard_shape(value.shape), value.committed, np.asarray(data).tolist())


devices = jax.devices()
print(jax.device_count(), jax.local_device_count(), jax.local_devices(), isinstance(devices[5], jax.Device))
mesh = Mesh(mesh_utils.create_device_mesh((4, 2)), ("data", "model"))
rows, everywhere = NamedSharding(mesh, P("data")), NamedSharding(mesh, P())
data = np.arange(16, dtype=np.float32).reshape(8, 2)
show("put", x := jax.device_put(data, rows))
show("scalar", jax.device_put(3, everywhere))
show("moved", jax.device_put(x, NamedSharding(mesh, P("data", "model"))))
show("from one device", jax.device_put(jnp.ones(8), rows))
show("to one device", jax.device_put(x, devices[0]))
show("on another", jax.device_put(data, devices[5]) + 1)
show("on the host", jax.device_put(x, rows.with_memory_kind("pinned_host")))
show("elementwise", x * 2)
show("reduced", x.sum())
show("sliced", x[:, 1:])
show("filled", jnp.zeros((8, 2), device=rows))
show("callback", jax.make_array_from_callback(data.shape, rows, lambda index: data[index]))
show("local data", jax.make_array_from_process_local_data(rows, data))
show("shards", jax.make_array_from_single_device_arrays(x.shape, rows, [each.data for each in x.addressable_shards]))
show("shard", x.addressable_shards[3].data)
show("key", jax.random.split(jax.device_put(jax.random.key(0), everywhere)))
show("stated", jax.jit(lambda x: x + 1, out_shardings=everywhere)(x))
show("donated", jax.jit(lambda x: x + 1, donate_argnums=0)(x + 0))
show("constrained", jax.jit(lambda x: jax.lax.with_sharding_constraint(x + 1, rows))(data))
show("gradient", jax.grad(lambda x: (x**2).sum())(x))
print(jax.device_get(x).tolist(), float(jax.block_until_ready(x)[1, 1]), multihost_utils.process_allgather(x, True))
try:
    jax.device_put(data[:3], rows)
except ValueError as error:
    print("indivisible", type(error))
with jax.set_mesh(jax.make_mesh((8,), ("data",), (AxisType.Explicit,))):
    show("explicit", jnp.sin(jax.device_put(data, P("data"))) > 0)
    show("in a mesh", jnp.arange(3))
print("one client", virtual.devices.real_slice.cache_info().currsize == 0)
show("shard_map", jax.shard_map(lambda x: jax.lax.psum(x, "data"), mesh=mesh, in_specs=P("data"), out_specs=P())(x))
show("pmap", jax.pmap(lambda x: x + jax.lax.psum(x, "i"), "i")(data))
compiled = jax.jit(lambda x: x + 1).lower(x).compile()
show("compiled", compiled(x))
print(compiled.memory_analysis().argument_size_in_bytes, compiled.input_shardings[0] == (rows,))
