import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tpulint

BF16 = jnp.bfloat16
X, W = jax.ShapeDtypeStruct((16, 512, 256), BF16), jax.ShapeDtypeStruct((256, 256), BF16)
TABLE = np.ones((512, 256), np.float32)


def lint(function, *arguments, **options):
    report = tpulint.lint(function, *arguments, select=["TPU403"], **options)
    assert not report.incomplete
    return report.findings


def line_of(finding):
    with open(finding.path) as file:
        return file.readlines()[finding.line - 1].strip()


def layers(x, w, count=2):
    for _ in range(count):
        x = x + jax.nn.relu(x @ w) @ w
    return x


def attention(x, w, weigh):
    for _ in range(3):
        x = x + weigh((x @ w) @ x.mT) @ x
    return x


def mask():
    return jnp.triu(jnp.full((512, 512), -1e9, jnp.float32), 1)


def rms(x):
    return x * jax.lax.rsqrt((x.astype(jnp.float32) ** 2).mean(-1, keepdims=True))


def scanned(x, w):
    return jax.lax.scan(lambda x, _: (layers(x, w, 1), None), x + TABLE, length=4)[0]


def cast_in_each_layer(x, w):
    x = x + TABLE
    for _ in range(3):
        x = x + jnp.tanh(x.astype(BF16) @ w)
    return x @ jnp.ones((256, 10))


ACCIDENTS = {
    "numpy scalar": (lambda x, w: attention(x, w, lambda s: jax.nn.softmax(s / np.sqrt(256))), "scalar", "np.sqrt"),
    "f32 mask": (lambda x, w: attention(x, w, lambda s: jax.nn.softmax(s + mask())), "array", "s + mask()"),
    "where": (lambda x, w: layers(jnp.where(x > 0, x, np.float32(0)), w), "scalar", "jnp.where"),
    "position table": (lambda x, w: layers(x + TABLE, w), "array", "x + TABLE"),
    "zeros": (lambda x, w: layers(jnp.concatenate([jnp.zeros((16, 8, 256)), x], 1), w), "array", "jnp.zeros"),
    "constant matrix": (lambda x, w: layers(x @ jnp.eye(256), w), "array", "jnp.eye"),
    "result": (lambda x, w: layers(x, w) + jnp.ones(256), "array", "jnp.ones"),
    "before a scan": (scanned, "array", "x + TABLE"),
    "residual stream only": (cast_in_each_layer, "array", "x = x + TABLE"),
}
SOUND = {
    "python float": lambda x, w: attention(x, w, lambda s: jax.nn.softmax(s / math.sqrt(256))),
    "weak array": lambda x, w: attention(x, w, lambda s: jax.nn.softmax(s / jnp.sqrt(256))),
    "f32 softmax": lambda x, w: attention(x, w, lambda s: jax.nn.softmax(s.astype("float32") + mask()).astype(BF16)),
    "mask cast back": lambda x, w: attention(x, w, lambda s: jax.nn.softmax(s + mask()).astype(BF16)),
    "f32 norm": lambda x, w: layers(rms(x).astype(BF16), w),
    "written cast": lambda x, w: layers(x.astype(jnp.float32) * np.sqrt(2) + TABLE, w),
    "f32 accumulator": lambda x, w: layers(jnp.dot(x, w, preferred_element_type=jnp.float32), w),
    "rotation cast back": lambda x, w: layers((x @ w * TABLE).astype(BF16), w),
    "mean": lambda x, w: layers(x - x.mean(-1, keepdims=True), w),
    "loss": lambda x, w: ((layers(x, w) - TABLE) ** 2).mean(),
    "probabilities": lambda x, w: jax.nn.softmax(layers(x, w) / np.sqrt(2)),
    "library attention": lambda x, w: jax.nn.dot_product_attention(*[(x @ w).reshape(16, 512, 2, 128)] * 3),
}


@pytest.mark.parametrize("name", ACCIDENTS)
def test_one_warning_at_the_line_that_promotes(name):
    function, culprit, code = ACCIDENTS[name]
    (finding,) = lint(function, X, W)
    assert (finding.severity, code in line_of(finding)) == ("warning", True)
    assert finding.message.startswith(f"an f32 {culprit} promotes bf16")


@pytest.mark.parametrize("name", SOUND)
def test_deliberate_or_contained_f32_is_quiet(name):
    assert lint(SOUND[name], X, W) == ()


def test_an_f32_model_is_quiet():
    wide = [jax.ShapeDtypeStruct(array.shape, jnp.float32) for array in (X, W)]
    assert lint(ACCIDENTS["numpy scalar"][0], *wide) == ()


def test_the_backward_pass_adds_to_the_cost_and_not_to_the_findings():
    (forward,), (both,) = (lint(scanned, X, W, train=train) for train in (False, True))
    assert both.span == forward.span
    assert both.cost["saved_traffic_bytes"] > 2 * forward.cost["saved_traffic_bytes"]


def test_what_remat_recomputes_is_priced_too():
    def model(x, w):
        return jax.checkpoint(layers)(jax.checkpoint(layers)(x + TABLE, w), w)

    (forward,), (both,) = (lint(model, X, W, train=train) for train in (False, True))
    assert both.cost["saved_traffic_bytes"] > 2 * forward.cost["saved_traffic_bytes"]


def test_master_weights_and_an_optimizer_with_matmuls_are_quiet():
    def step(w, momentum, x):
        gradient = jax.grad(lambda w: layers(x, w).astype(jnp.float32).sum())(w.astype(BF16))
        momentum = 0.9 * momentum + gradient
        return w - momentum @ momentum.T @ momentum, momentum

    wide = jax.ShapeDtypeStruct(W.shape, jnp.float32)
    assert lint(step, wide, wide, X, thresholds={"dtype-share": 1e-9}) == ()


def test_a_weight_that_is_not_cast_is_named():
    (finding,) = lint(layers, X, jax.ShapeDtypeStruct(W.shape, jnp.float32))
    assert "the f32 argument `w`" in finding.message


def test_the_thresholds_make_it_a_note():
    for thresholds in ({"dtype-share": 0.9}, {"dtype-microseconds": 1e6}):
        assert [finding.severity for finding in lint(scanned, X, W, thresholds=thresholds)] == ["note"]


class Stack(nn.Module):
    variant: str

    @nn.compact
    def __call__(self, x):
        for _ in range(3):
            hidden = nn.gelu(nn.Dense(512, dtype=BF16)(nn.LayerNorm()(x)))
            if self.variant == "forgotten":
                x = x + nn.Dense(256)(hidden)
            elif self.variant == "chosen":
                x = x + nn.Dense(256, dtype=jnp.float32)(hidden)
            else:
                x = x + nn.Dense(256, dtype=BF16)(hidden)
        return nn.Dense(1000)(x) if self.variant == "logits" else x


@pytest.mark.parametrize("train", [False, True])
def test_a_linen_layer_with_no_dtype(train):
    (finding,) = lint(Stack("forgotten"), X, train=train)
    assert line_of(finding) == "x = x + nn.Dense(256)(hidden)"
    assert finding.cost["saved_traffic_share"] > 0.1
    assert finding.severity == "warning" and finding.saving.step_share >= 0.02
    assert "Flax layer" in finding.message


@pytest.mark.parametrize("variant", ["sound", "chosen", "logits"])
def test_f32_norms_chosen_layers_and_logits_are_quiet(variant):
    assert lint(Stack(variant), X) == ()


@pytest.mark.nnx
def test_an_nnx_norm_whose_f32_reaches_the_bf16_layers():
    from flax import nnx

    class Normed(nnx.Module):
        def __init__(self, dtype):
            self.norm = nnx.LayerNorm(256, dtype=dtype, rngs=nnx.Rngs(0))
            self.linear = nnx.Linear(256, 256, param_dtype=BF16, rngs=nnx.Rngs(0))

        def __call__(self, x):
            for _ in range(2):
                normed = self.norm(x)
                x = x + self.linear(normed)
            return x

    (finding,) = lint(nnx.eval_shape(lambda: Normed(None)), X)
    assert (finding.severity, line_of(finding)) == ("warning", "normed = self.norm(x)")
    assert [related.span.line for related in finding.related] == [finding.line + 1]
    assert lint(nnx.eval_shape(lambda: Normed(BF16)), X) == ()
