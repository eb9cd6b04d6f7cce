"""A script with one function for each way to recompile, or not to. Run alone, it prints JAX's own compile counts."""

import collections
import contextlib
import json
import types

import equinox as eqx
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_num_cpu_devices", 2)
compiles = collections.Counter()


def count(event, duration, fun_name="", **_):
    if event.endswith("backend_compile_duration"):
        compiles[fun_name.partition("(")[2].rstrip(")")] += 1


jax.monitoring.register_event_duration_secs_listener(count)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def named(name, function=lambda x: x * 2):
    return types.FunctionType(function.__code__.replace(co_name=name, co_qualname=name), globals())


def feed(name, values):
    step = jax.jit(named(name))
    for value in values:
        step(value)


feed("steady", [ones(8)] * 5)
feed("ragged", [ones(n, 8) for n in (128, 128, 128, 104) * 2])
feed("ragged_power_of_two", [ones(n, 8) for n in (128, 128, 128, 64)])
feed("ragged_time_major", [ones(8, n) for n in (128, 128, 128, 100)])
feed("longest", [ones(8, n) for n in (37, 61, 12, 37, 90, 55)])
feed("buckets", [ones(8, n) for n in (128, 64, 64, 48, 128, 256, 64)])
feed("batch_buckets", [ones(n, 8) for n in (32, 8, 8, 16, 32, 1)])
feed("nine_buckets", [ones(8, 16 * n) for n in (3, 1, 4, 5, 9, 2, 6, 8, 7)])
feed("grown", [ones(8, n) for n in range(1, 7)])
feed("rank", [ones(8), ones(8, 8), ones(8, 8, 8)])
feed("dtype", [ones(8, dtype="int32"), ones(8), ones(8)])
feed("counter", range(5))
feed("weak", [1.0, np.float32(1), np.float32(2)])
feed("placement", [ones(8), jax.device_put(ones(8), jax.devices()[1])])

two_sites = jax.jit(named("two_sites"))
for _ in range(3):
    two_sites(ones(100))
    two_sites(ones(37))

warmed_up = jax.jit(named("warmed_up"))
warmed_up(0.0)
for _ in range(3):
    warmed_up(np.float32(1))

structure = jax.jit(named("structure", lambda x, state: (x, x if state is None else state + x)))
state = None
for _ in range(3):
    _, state = structure(ones(8), state)

static = jax.jit(named("static", lambda x, rate: x * rate), static_argnums=1)
for step in range(4):
    static(ones(8), 0.1 * step)

flag = jax.jit(named("flag", lambda x, train: x * 2 if train else x + 1), static_argnames="train")
for step in range(4):
    flag(ones(8), train=step % 2 == 0)

static_buckets = jax.jit(named("static_buckets", lambda x, n: x[:n]), static_argnums=1)
for n in (16, 64, 32, 16):
    static_buckets(ones(128), n)

for _ in range(3):
    jax.jit(named("fresh"))(ones(8))

same = named("same")
for _ in range(3):
    jax.jit(same)(ones(8))

layers = [jax.jit(named("kept")) for _ in range(3)]
for layer in layers * 2:
    layer(ones(8))


@flax.struct.dataclass
class State:
    weights: jax.Array
    update: object = flax.struct.field(pytree_node=False)


fresh_field = jax.jit(named("fresh_field", lambda state: state.update(state.weights)))
for _ in range(3):
    fresh_field(State(ones(8), lambda w: w * 2))


@jax.tree_util.register_pytree_node_class
class Cache:
    def __init__(self, keys, length):
        self.keys, self.length = keys, length

    def tree_flatten(self):
        return (self.keys,), self.length

    @classmethod
    def tree_unflatten(cls, length, children):
        return cls(*children, length)


aux_data = jax.jit(named("aux_data", lambda cache: cache.keys * 2))
for length in (3, 5, 7):
    aux_data(Cache(ones(8), length))

leaves = jax.jit(named("leaves"))
jax.tree.map(leaves, [ones(3), ones(5), ones(7)])

filtered = eqx.filter_jit(named("filtered", lambda x, step: x * step))
for step in range(3, 6):
    filtered(ones(8), step)

with contextlib.suppress(ImportError):
    from flax import nnx

    model = nnx.Linear(8, 8, rngs=nnx.Rngs(0))
    nnx_ragged = nnx.jit(named("nnx_ragged", lambda model, x: model(x)))
    for rows in (16, 16, 5):
        nnx_ragged(model, ones(rows, 8))

mapped = jax.pmap(named("mapped"))
for rows in (64, 64, 32):
    mapped(ones(2, rows, 8))

for rate in range(3):
    jax.lax.scan(lambda total, x, rate=rate: (total + x * rate, None), jnp.float32(0), ones(8))

print(json.dumps(compiles))
