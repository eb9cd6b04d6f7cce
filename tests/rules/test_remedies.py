"""Runs what the remedies tell the user to write, in the framework that they are printed for."""

import ast
import functools
import os
import re

import equinox as eqx
import flax.linen as nn
import haiku as hk
import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import jmp
import numpy as np
import pytest
from jax import lax
from jax.experimental.pallas import tpu as pltpu

from tpulint.ir.program import Frame
from tpulint.protocol.messages import Trace
from tpulint.rules import frameworks
from tpulint.rules.dtypes.accidental_f32 import CAST_WEIGHTS
from tpulint.rules.dtypes.slow_svd import polar
from tpulint.rules.recompiles.changing_static import traced
from tpulint.rules.recompiles.data_dependent_shape import FORMS
from tpulint.worker.tracing.frameworks import Call
from tpulint.worker.tracing.tracer import trace_here

KEY, X = jax.random.key(0), jax.ShapeDtypeStruct((4, 8), "float32")
NAMES = {"jax": jax, "jnp": jnp, "lax": lax, "nn": nn, "hk": hk, "eqx": eqx, "jmp": jmp, "pltpu": pltpu, "np": np}


def named(remedy, place=0):
    """One of the functions that it names."""
    name = re.findall(r"\b(?:jax|lax|nn|nnx|hk|eqx)\.[\w.]*\w", remedy)[place]
    return eval(name, NAMES | ({"nnx": pytest.importorskip("flax.nnx")} if name.startswith("nnx") else {}))


def trained(loss, weights, grad=jax.grad):
    """The shapes of the gradients."""
    return [leaf.shape for leaf in jax.tree.leaves(eqx.filter_eval_shape(grad(loss), weights, X))]


def in_linen(body, grad=jax.grad):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return body(self, x)

    return trained(lambda v, x: Model().apply(v, x).sum(), jax.eval_shape(Model().init, KEY, X), grad)


def in_haiku(body, grad=jax.grad):
    model = hk.transform(body)
    return trained(lambda p, x: model.apply(p, KEY, x).sum(), jax.eval_shape(model.init, KEY, X), grad)


def forward(loss):
    """A while loop has no gradient."""
    return lambda weights, x: jax.tree.map(lambda w: w * loss(weights, x), weights)


LAYER, STACK = [(8,), (8, 8)], [(3, 8), (3, 8, 8)]


def test_linen():
    assert in_linen(lambda _, x: named(frameworks.REMAT["linen"])(nn.Dense)(8)(x)) == LAYER
    lifted = functools.partial(named, frameworks.around_modules("linen", "branch"))

    def layers(self, x):
        scan = named(frameworks.SCAN_OVER_LAYERS["linen"])
        options = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}, "length": 3}
        return scan(lambda layer, x: (layer(x), None), **options)(nn.Dense(8), x)[0]

    def flow(self, x):
        layer = nn.Dense(8)
        if self.is_initializing():
            return layer(x)
        x = lifted(0)(x.sum() > 0, lambda m, x: m(x), lambda m, x: x, layer, x)
        return lifted(1)(lambda m, x: x.sum() > 0, lambda m, x: m(x), layer, x)

    assert (in_linen(layers), in_linen(flow, forward)) == (STACK, LAYER)


def test_haiku():
    assert in_haiku(lambda x: named(frameworks.REMAT["haiku"])(hk.Linear(8))(x)) == LAYER
    assert in_haiku(lambda x: named(frameworks.SCAN_OVER_LAYERS["haiku"])(3)(lambda x: hk.Linear(8)(x))(x)) == STACK
    lifted = functools.partial(named, frameworks.around_modules("haiku", "branch"))

    def in_time(x):
        layer = hk.Linear(8)
        return named(frameworks.SCAN_OVER_TIME["haiku"])(lambda x, _: (layer(x), None), x, None, 3)[0]

    def flow(x):
        layer = hk.Linear(8)
        if lifted(2)():
            return layer(x)
        x = lifted(1)(lambda x: x.sum() > 0, layer, lifted(0)(x.sum() > 0, layer, lambda x: x, x))
        return named(frameworks.around_modules("haiku", "count"))(0, x.argmax(), lambda _, x: layer(x), x)

    assert in_haiku(in_time) == in_haiku(flow, forward) == LAYER


@pytest.mark.nnx
def test_nnx():
    from flax import nnx

    def layer(rngs):
        return nnx.Sequential(nnx.Linear(8, 8, rngs=rngs), nnx.Dropout(0.1, rngs=rngs))

    def run(x):
        model, lifted = layer(nnx.Rngs(0)), functools.partial(named, frameworks.around_modules("nnx", "branch"))
        x = named(frameworks.REMAT["nnx"])(lambda m, x: m(x))(model, x)
        x = lifted(0)(x.sum() > 0, lambda m, x: m(x), lambda m, x: x, model, x)
        x = lifted(1)(lambda c: c[1].sum() > 0, lambda c: (c[0], c[0](c[1])), (model, x))[1]
        loop = named(frameworks.around_modules("nnx", "count"))
        x = loop(0, x.argmax(), lambda _, c: (c[0], c[0](c[1])), (model, x))[1]
        stack = nnx.vmap(lambda key: layer(nnx.Rngs(key)))(jax.random.split(KEY, 3))
        scan = named(frameworks.SCAN_OVER_LAYERS["nnx"])
        return scan(lambda x, m: m(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(x, stack)

    assert jax.eval_shape(run, X).shape == (4, 8)


def test_equinox():
    scan, partition, vmap = (named(frameworks.SCAN_OVER_LAYERS["equinox"], place) for place in range(3))

    def loss(layers, x):
        arrays, rest = partition(layers, eqx.is_array)
        remat = named(frameworks.REMAT["equinox"])
        return scan(lambda x, own: (remat(eqx.combine(own, rest))(x), None), x[0], arrays)[0].sum()

    make = vmap(lambda key: eqx.nn.MLP(8, 8, 8, 0, key=key))
    assert trained(loss, eqx.filter_eval_shape(make, jax.random.split(KEY, 3)), eqx.filter_grad) == STACK[::-1]


def test_weights_are_cast_where_the_layer_takes_no_dtype():
    def code(framework):
        return CAST_WEIGHTS[framework].format(dtype="jnp.bfloat16", name="bfloat16").split("`")[1]

    def in_equinox(x):
        return eval(code("equinox"), NAMES | {"model": eqx.nn.MLP(8, 8, 8, 1, key=KEY)})(x[0].astype("bfloat16"))

    model = hk.transform(lambda x: hk.Linear(8)(x))
    weights = jax.eval_shape(model.init, KEY, X)
    try:
        eval(code("haiku"), NAMES)
        result = jax.eval_shape(lambda p, x: model.apply(p, KEY, x.astype("bfloat16")), weights, X)
    finally:
        hk.mixed_precision.clear_policy(hk.Linear)
    assert result.dtype == jax.eval_shape(in_equinox, X).dtype == "bfloat16"


@pytest.mark.parametrize("jit", ["jax.jit", "jax.pmap", "eqx.filter_jit", "eqx.filter_pmap"])
def test_donation_takes_each_jits_own_option(jit):
    def step(state, x):
        return state + x.sum()

    def program(**options):
        arguments = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((1, 8, 8), (1, 8)))
        call = Call(lambda: eval(jit, NAMES)(step, **options), tuple(arguments))
        return trace_here(Trace("step", "", "declared", Frame("", 1)), call, train=False).program

    remedy = frameworks.donation(program().jitted_by, ["state"])
    option, value, to = re.fullmatch(r"pass (\w+)(?:=(.*?))? to ([\w.]+).*", remedy).groups()
    assert jit.endswith(to)
    assert (program().donated, 0 in program(**{option: ast.literal_eval(value or "0")}).donated) == (set(), True)


def test_the_advice_on_static_values_suits_the_jit():
    assert "static_argnums" not in frameworks.static_argument("equinox") + traced("n", "equinox")
    assert traced("n", "linen").startswith("take n out of static_argnums")
    assert traced("model.rate", "nnx") == "hold model.rate in an nnx.Variable"


def test_the_file_decides_the_framework(project):
    project.model(
        """
        import haiku as hk

        @jax.jit
        def step(x):
            return x if x.sum() > 0 else -x
        """
    )
    (finding,) = project.check("--no-trace", "model.py").findings("TPU201")
    assert finding["help"].endswith("use hk.cond or hk.while_loop, and call them directly if hk.running_init()")


@pytest.mark.parametrize("shape", [(4, 8), (8, 4)])
def test_polar_takes_wide_and_tall_matrices(shape):
    result = jax.eval_shape(lambda a: eval(polar(shape), NAMES | {"a": a}), jax.ShapeDtypeStruct(shape, "float32"))
    assert result[0].shape == shape


def test_a_varying_slice_is_masked_at_any_rank():
    code, x = FORMS["slice"][1].rpartition("mask with ")[2], np.ones((4, 3))
    assert eval(code, {"jnp": np, "x": x, "n": 1}).sum(1).tolist() == [3, 0, 0, 0]


@pytest.mark.nnx
def test_every_name_in_a_rules_text_exists(checkout):
    os.environ.setdefault("KERAS_BACKEND", "jax")
    from flax import nnx

    roots = NAMES | {"nnx": nnx, "keras": pytest.importorskip("keras")}
    files = (ast.parse(path.read_text()) for path in (checkout / "tpulint/rules").rglob("*.py"))
    texts = (node.value for tree in files for node in ast.walk(tree) if isinstance(node, ast.Constant))
    pattern = rf"(?<![\w.])(?:{'|'.join(roots)})(?:\.[A-Za-z_]\w*)+"
    names = {name for text in texts if isinstance(text, str) for name in re.findall(pattern, text)}

    def exists(name):
        root, *path = name.split(".")
        return functools.reduce(lambda owner, key: getattr(owner, key, None), path, roots[root]) is not None

    __import__("jax.experimental.pallas.ops.tpu.splash_attention")
    assert {"keras.RematScope", "hk.layer_stack", "jax.lax.top_k"} <= names
    assert [name for name in sorted(names) if not exists(name)] == []
