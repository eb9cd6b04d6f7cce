"""Parameters, examples and tokens, against counts that follow from the shapes."""

import functools

import equinox as eqx
import flax.linen as nn
import haiku as hk
import jax
import jax.numpy as jnp
import optax
import pytest
from jax import lax

from tpulint.ir.program import Frame
from tpulint.protocol.messages import Trace
from tpulint.worker.tracing.frameworks import Call
from tpulint.worker.tracing.tracer import trace_here

MLP = 24 * 40 + 40 + 40 * 10
LM = 100 * 24 + 24 * 100
ADAM = optax.adam(1e-3)


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, "float32")


def i32(*shape):
    return jax.ShapeDtypeStruct(shape, "int32")


def counts(function, *args, train=False, devices=1):
    trace = Trace("step", "model.py", "declared", Frame("model.py", 1))
    traced = trace_here(trace, Call(lambda: function, args), train=train, devices=devices)
    assert traced.program, traced.failure
    return traced.program.workload[:3]


def mlp():
    """With no name that would say what they are."""
    return [f32(24, 40), f32(40), f32(40, 10)]


def loss(p, a):
    return jnp.square(jnp.tanh(a @ p[0] + p[1]) @ p[2]).mean()


def lm():
    return [f32(100, 24), f32(24, 100)]


def lm_loss(p, a):
    return optax.softmax_cross_entropy_with_integer_labels(p[0][a[:, :-1]] @ p[1], a[:, 1:]).mean()


def sgd(p, a, of=loss):
    return jax.tree.map(lambda w, g: w - 0.1 * g, p, jax.grad(of)(p, a))


def test_an_optimizer_and_an_average_are_no_parameters():
    def step(s, a):
        p, o, e = s
        updates, o = ADAM.update(jax.grad(loss)(p, a), o)
        p = optax.apply_updates(p, updates)
        return p, o, optax.incremental_update(p, e, 0.01)

    assert counts(step, (mlp(), jax.eval_shape(ADAM.init, mlp()), mlp()), f32(32, 24)) == (MLP, 32, None)


def test_a_target_network_is_the_same_model():
    def step(params, target_params, a):
        return sgd(params, a, lambda p, a: (loss(p, a) - loss(target_params, a)) ** 2)

    assert counts(step, mlp(), mlp(), f32(32, 24)) == (MLP, 32, None)


def test_frozen_weights_count():
    def step(low, base, a):
        return sgd(low, a, lambda p, a: jnp.tanh(a @ base + a @ p[0] @ p[1]).sum())

    assert counts(step, [f32(24, 2), f32(2, 40)], f32(24, 40), f32(32, 24)) == (24 * 40 + 48 + 80, 32, None)


def test_a_batch_with_the_name_of_a_bias_is_data():
    batch = {"image": jax.ShapeDtypeStruct((32, 24), "uint8")}
    assert counts(lambda p, b: sgd(p, b["image"] / 255), mlp(), batch) == (MLP, 32, None)


def test_bare_gradients():
    assert counts(jax.grad(loss), mlp(), f32(32, 24)) == (MLP, 32, None)


def test_a_function_with_no_weights_has_no_counts():
    assert counts(lambda a, b: a @ b, f32(64, 64), f32(64, 64)) == (None, None, None)


def accumulate(p, pieces):
    def add(total, piece):
        return jax.tree.map(jnp.add, total, jax.grad(lm_loss)(p, piece)), None

    return jax.tree.map(jnp.subtract, p, lax.scan(add, jax.tree.map(jnp.zeros_like, p), pieces)[0])


def unrolled(p, a):
    return jax.tree.map(lambda w, *g: w - sum(g), p, *(jax.grad(lm_loss)(p, a[i]) for i in range(4)))


def steps(p, a):
    return lax.scan(lambda p, piece: (sgd(p, piece, lm_loss), None), p, a)[0]


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (lambda p, a: sgd(p, a, lm_loss), (32, 17)),
        (accumulate, (4, 8, 17)),
        (lambda p, a: accumulate(p, a.reshape(4, 8, 17)), (32, 17)),
        (lambda p, a: accumulate(p, a.reshape(32, 1, 17)), (32, 17)),
        (lambda p, a: accumulate(p, a.reshape(8, 4, 17).swapaxes(0, 1)), (32, 17)),
        (unrolled, (4, 8, 17)),
        (steps, (4, 8, 17)),
        (lambda p, a: lax.scan(lambda p, pieces: (accumulate(p, pieces), None), p, a)[0], (2, 2, 8, 17)),
        (lambda p, a: lax.fori_loop(0, 4, lambda i, p: sgd(p, a[i], lm_loss), p), (4, 8, 17)),
        (lambda p, a: lax.fori_loop(0, 4, lambda i, p: sgd(p, a[i * 8 + jnp.arange(8)], lm_loss), p), (1000, 17)),
        (lambda p, a: lax.fori_loop(0, 4, lambda i, p: sgd(p, a, lm_loss), p), (8, 17)),
        (lambda p, a: sgd(p, a, lambda p, a: lax.map(lambda piece: lm_loss(p, piece), a).sum()), (4, 8, 17)),
        (lambda p, a: sgd(p, a, jax.checkpoint(lm_loss)), (32, 17)),
    ],
)
def test_microbatches_and_steps_add_up(step, shape):
    assert counts(step, lm(), i32(*shape)) == (LM, 32, 32 * 16)


def test_one_hot_tokens():
    assert counts(lambda w, a: jax.nn.one_hot(a, 100) @ w, f32(100, 24), i32(8, 16)) == (2400, 8, 128)


@pytest.mark.parametrize("time_first", [True, False])
def test_time_is_not_the_batch(time_first):
    def rnn(params, a):
        def cell(h, ids):
            return jnp.tanh(params[0][ids] + h @ params[1]), None

        return lax.scan(cell, jnp.zeros((8, 24)), a if time_first else a.T)[0]

    batch = i32(50, 8) if time_first else i32(8, 50)
    assert counts(rnn, [f32(100, 24), f32(24, 24)], batch, train=True) == (124 * 24, 8, 400)


def test_a_call_under_a_named_axis_is_one_replica():
    assert counts(lambda p, a: lax.pmean(sgd(p, a), "batch"), mlp(), f32(32, 24), devices=8) == (MLP, 256, None)


def test_the_counts_are_those_of_the_whole_slice():
    assert counts(lambda params, x: sgd(params, x), mlp(), f32(32, 24), devices=8) == (MLP, 32, None)


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(10)(nn.BatchNorm(use_running_average=not train)(nn.Conv(16, (3, 3))(x)).mean((1, 2)))


NORMED = 27 * 16 + 16 + 32 + 170


@pytest.mark.parametrize("train", [True, False])
def test_linen_statistics_are_no_parameters(train):
    x = f32(4, 8, 8, 3)
    assert counts(Normed(), x, train, train=train) == (NORMED, 4, None)
    variables = jax.eval_shape(Normed().init, jax.random.key(0), x)
    assert counts(Normed().apply, variables, x, train=train) == (NORMED, 4, None)


def test_haiku_statistics_are_no_parameters():
    model = hk.transform_with_state(lambda x, train: hk.BatchNorm(True, True, 0.9)(hk.Linear(16)(x), train))
    assert counts(model, f32(4, 24), False) == (25 * 16 + 32, 4, None)


def test_equinox_takes_one_example_unless_it_is_mapped():
    linear, conv = eqx.filter_eval_shape(
        lambda key: (eqx.nn.Linear(24, 16, key=key), eqx.nn.Conv2d(3, 16, 3, key=key)), jax.random.key(0)
    )
    assert counts(linear, f32(24)) == (400, 1, None)
    assert counts(conv, f32(3, 8, 8)) == (448, 1, None)
    assert counts(lambda m, a: jax.vmap(m)(a), linear, f32(7, 24)) == (400, 7, None)
    assert counts(lambda m, a: jax.vmap(m)(a), conv, f32(7, 3, 8, 8)) == (448, 7, None)


def test_a_vector_of_ids_under_attention_is_one_sequence():
    def attend(w, a):
        return jax.nn.softmax(w[a] @ w[a].T) @ w[a]

    assert counts(attend, f32(100, 24), i32(16)) == (2400, 1, 16)
    assert counts(lambda w, a: w[a], f32(100, 24), i32(16)) == (2400, 16, None)


def test_a_decoding_step_has_a_token_for_each_sequence():
    def decode(w, cache, a):
        return jnp.einsum("bt,bte->be", jnp.einsum("be,bte->bt", w[a], cache), cache)

    assert counts(decode, f32(100, 16), f32(16, 16, 16), i32(16)) == (1600, 16, 16)


def figures(target):
    return target["parameters"], target["examples"], target["tokens"]


@pytest.mark.jaxes
def test_a_command_under_pmap_and_shard_map(project):
    project.model(
        """
        import numpy as np
        import optax
        from jax.sharding import Mesh, PartitionSpec as P

        adam = optax.adam(1e-3)

        def update(state, batch):
            p, o = state
            grads = jax.lax.pmean(jax.grad(lambda p: jnp.tanh(p[0][batch] @ p[1]).sum())(p), "i")
            updates, o = adam.update(grads, o)
            return optax.apply_updates(p, updates), o

        p = [jnp.ones((100, 24)), jnp.ones((24, 100))]
        state, step = jax.tree.map(lambda a: jnp.stack([a] * 8), (p, adam.init(p))), jax.pmap(update, "i")
        for _ in range(3):
            state = step(state, np.ones((8, 4, 16), "int32"))

        @jax.jit
        @jax.shard_map(mesh=Mesh(jax.devices(), ("i",)), in_specs=(P(), P("i")), out_specs=P())
        def mapped(state, batch):
            return update(state, batch)

        state = p, adam.init(p)
        for _ in range(3):
            state = mapped(state, np.ones((32, 16), "int32"))
        """,
        "train.py",
    )
    targets = project.observe("--tpu", "v5e-8", "train.py").targets
    assert figures(targets["update"]) == figures(targets["mapped"]) == (LM, 32, 512)


@pytest.mark.nnx
def test_a_command_in_nnx(project):
    project.model(
        """
        import optax
        from flax import nnx

        rngs = nnx.Rngs(0)
        model = nnx.Sequential(nnx.Linear(24, 16, rngs=rngs), nnx.BatchNorm(16, rngs=rngs))
        optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)

        @nnx.jit
        def step(model, optimizer, x):
            optimizer.update(model, nnx.grad(lambda m: jnp.tanh(m(x)).sum())(model))

        @nnx.jit
        def evaluate(model, x):
            return model(x)

        for _ in range(3):
            step(model, optimizer, jnp.ones((32, 24)))
        model.eval()
        evaluate(model, jnp.ones((8, 24)))
        """,
        "train.py",
    )
    targets = project.observe("train.py").targets
    assert (figures(targets["step"]), figures(targets["evaluate"])) == ((432, 32, None), (432, 8, None))


def test_a_batch_far_from_its_first_layer_is_unknown():
    def far(w, a):
        return functools.reduce(lambda a, _: lax.neg(a), range(500), a) @ w

    assert counts(far, f32(24, 40), f32(8, 24)) == (960, None, None)
