from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tpulint import lint

ONE = 2 * 128**3


@jax.custom_vjp
def with_vjp(x, w):
    return x @ w


with_vjp.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (g @ saved[1].T, saved[0].T @ g))
with_jvp = jax.custom_jvp(lambda x, w: x @ w)
with_jvp.defjvp(lambda primals, tangents: (primals[0] @ primals[1], primals[0] @ tangents[1]))


def repeat(body, x, length):
    return lax.scan(lambda x, _: (body(x), None), x, length=length)[0]


@pytest.mark.parametrize(
    ("function", "matmuls"),
    [
        (jax.jit(lambda x, w: jax.jit(jnp.matmul)(x, w)), 1),
        (lambda x, w: repeat(lambda x: repeat(lambda x: x @ w, x, 3), x, 5), 15),
        (lambda x, w: repeat(lambda x: x @ w, x, 0), 0),
        (lambda x, w: lax.fori_loop(0, 7, lambda _, x: x @ w, x), 7),
        (lambda x, w: lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: x @ w @ w @ w), 3),
        (lambda x, w: lax.platform_dependent(x, tpu=lambda x: x @ w, default=lambda x: x @ w @ w), 1),
        (jax.checkpoint(lambda x, w: x @ w), 1),
        (with_vjp, 1),
        (with_jvp, 1),
        (lambda x, w: jax.vmap(lambda row: row @ w)(x), 1),
        (lambda x, w: (x @ w @ w, x @ w)[1], 1),
        (lambda x, w: lax.scan(lambda x, _: (x @ w, x @ x), x, length=4)[0], 4),
    ],
)
def test_work_is_followed_through_transforms_and_dead_code_is_dropped(bf16, function, matmuls):
    (target,) = lint(function, bf16(128, 128), bf16(128, 128)).targets
    assert (target.matmul_flops, target.op_counts["matmul"]) == (matmuls * ONE, matmuls)


def test_a_while_loop_counts_once_and_says_so(bf16):
    (target,) = lint(lambda x: lax.while_loop(lambda x: x[0, 0] < 9, lambda x: x @ x, x), bf16(128, 128)).targets
    assert target.matmul_flops == ONE
    assert "unknown trip count" in target.assumed[0]


@pytest.mark.parametrize(
    ("function", "matmuls"),
    [
        (lambda x, w: x @ w, 2),
        (lambda x, w: jnp.tanh(x @ w) @ w, 5),
        (lambda x, w: with_vjp(x, w), 2),
        (lambda x, w: jax.checkpoint(lambda w: jnp.tanh(x @ w))(w), 3),
        (lambda x, w: jax.grad(lambda w: jnp.tanh(x @ w).sum())(w), 2),
    ],
)
def test_train_adds_the_gradients_of_the_weights_only(bf16, function, matmuls):
    assert lint(function, bf16(128, 128), bf16(128, 128), train=True).targets[0].matmul_flops == matmuls * ONE


def test_train_finds_the_weights_that_a_partial_holds(bf16):
    def predict(params, x):
        return jnp.tanh(x @ params) @ params

    for function in (
        partial(predict, bf16(128, 128)),
        partial(lambda x, params: predict(params, x), params=bf16(128, 128)),
    ):
        (target,) = lint(function, bf16(128, 128), train=True).targets
        assert (target.matmul_flops, target.assumed[-1]) == (5 * ONE, "--train takes params as the weights")


def test_train_does_not_take_a_keywords_name_for_a_positional_argument(bf16):
    (target,) = lint(
        lambda *xs, w: jnp.tanh(xs[0] @ w) @ w, bf16(128, 128), kwargs={"w": bf16(128, 128)}, train=True
    ).targets
    assert (target.matmul_flops, target.assumed[-1]) == (5 * ONE, "--train takes w as the weights")


@pytest.mark.jaxes
def test_each_call_of_a_cached_function_keeps_its_own_caller(project):
    project.model("""
        @jax.jit
        def layer(x, w):
            return x @ w
        def model(x, w):
            x = layer(x, w)  # tpulint: ignore[TPU101]
            return layer(layer(x, w), w)
    """)
    (finding,) = project.targets("model(f32[1024, 200], f32[200, 200])").findings("TPU101")
    assert (finding["line"], finding["column"], finding["end_column"], finding["occurrences"]) == (5, 12, 17, 2)


def test_pmap_and_shard_map_are_priced_per_device(project):
    project.model("""
        from jax.sharding import PartitionSpec as P
        def mapped(x, w):
            return jax.pmap(lambda x: x @ w)(x)
        def sharded(x, w):
            mesh = jax.make_mesh((4,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
            return jax.shard_map(jnp.matmul, mesh=mesh, in_specs=(P("data"), P()), out_specs=P("data"))(x, w)
    """)
    result = project.targets("mapped(f32[8, 128, 128], f32[128, 128])", "sharded(f32[512, 128], f32[128, 128])")
    assert [target["matmul_flops"] for target in result.targets.values()] == [ONE, ONE]


FRAMEWORKS = """
    import equinox as eqx, flax.linen as nn, haiku as hk
    from flax import nnx

    class Linen(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(not train, axis_name="batch")(nn.Dense(128)(x))
            return nn.Dense(128)(nn.Dropout(0.1)(x, deterministic=not train))

    class Nnx(nnx.Module):
        def __init__(self, rngs):
            self.first, self.norm = nnx.Linear(128, 128, rngs=rngs), nnx.BatchNorm(128, rngs=rngs)
            self.drop, self.second = nnx.Dropout(0.1, rngs=rngs), nnx.Linear(128, 128, rngs=rngs)
            self.scale = float(jnp.sqrt(128))
        def __call__(self, x):
            return self.second(self.drop(self.norm(self.first(x)))) / self.scale

    class Haiku(hk.Module):
        def __call__(self, x, is_training):
            return hk.Linear(128)(hk.BatchNorm(True, True, 0.9)(hk.Linear(128)(x), is_training))

    def loss(y):
        return (y**2).mean()
"""


@pytest.mark.parametrize(("options", "matmuls"), [((), 2), (("--train",), 5)])
@pytest.mark.nnx
def test_every_framework_gives_the_same_work_and_takes_its_weights_as_arguments(project, options, matmuls):
    project.model(FRAMEWORKS)
    result = project.targets(
        "Linen()(f32[128, 128], train=True)",
        "Nnx(rngs)(f32[128, 128])",
        "Haiku()(f32[128, 128], is_training=False)",
        "jax.vmap(eqx.nn.MLP(128, 128, 128, 1, key=key))(f32[128, 128])",
        "loss(Nnx(rngs)(f32[128, 128]))",
        options=options,
    )
    for target in result.targets.values():
        assert (target["reason"], target["matmul_flops"]) == (None, matmuls * ONE), target["name"]
        assert 3 * 65536 < target["argument_bytes"] < 3 * 65536 + 8192, target["name"]


def test_targets_in_code_take_trees_and_real_arrays_and_fail_one_by_one(project):
    project.model("""
        def apply(params, x):
            return x @ params["w"]
        def tpulint_targets():
            huge = {"w": jnp.ones((128, 2**30))}
            x = jax.ShapeDtypeStruct((128, 128), "float32")
            return {"huge": (apply, (huge, x)), "no tuple": (apply, x), "wrong": (apply, ({}, x))}
    """)
    result = project.check("model.py")
    assert result.targets["huge"]["matmul_flops"] == 2 * 128 * 128 * 2**30
    assert "args is a tuple" in result.targets["no tuple"]["reason"]
    assert result.targets["wrong"]["reason"] == "KeyError: 'w'"
    assert result.status == 2


@pytest.mark.nnx
def test_a_constructor_that_needs_a_value_still_allocates_no_large_array(project):
    project.model("""
        from flax import nnx
        class Net(nnx.Module):
            def __init__(self):
                size = int(jnp.sqrt(128 * 128))
                self.zero = nnx.Param(jnp.zeros((size, 2**33)))
                self.random = nnx.Param(jax.random.normal(jax.random.key(0), (size, 2**30)))
            def __call__(self, x):
                return x @ self.zero[...], x @ self.random[...]
    """)
    (target,) = project.targets("Net()(f32[128, 128])").targets.values()
    assert target["matmul_flops"] == 2 * 128 * 128 * (2**33 + 2**30)


def test_a_call_whose_matmuls_are_all_dead_says_so(bf16):
    assert "dead code" in lint(lambda x: (x @ x, None)[1], bf16(128, 128)).targets[0].assumed[0]
