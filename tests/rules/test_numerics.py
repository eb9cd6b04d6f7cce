"""TPU901 to TPU906."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from tpulint import lint

optax = pytest.importorskip("optax")
BF16, F32 = jnp.bfloat16, jnp.float32


def shaped(dtype):
    return lambda *shape: jax.ShapeDtypeStruct(shape, dtype)


bf, f32, i32 = shaped(BF16), shaped(F32), shaped(jnp.int32)
KEY = jax.eval_shape(jax.random.key, 0)


def findings(function, *arguments, **options):
    report = lint(function, *arguments, select=["TPU9"], **options)
    assert report.targets[0].status == "traced"
    return report.findings


def warned(function, *arguments, **options):
    return [finding.code for finding in findings(function, *arguments, **options) if finding.severity == "warning"]


def rates(dtype=F32):
    return (10000.0 ** (-jnp.arange(0, 128, 2) / 128)).astype(dtype)


def distances(n, dtype):
    positions = jnp.arange(n, dtype=dtype)
    return positions[:, None] - positions[None, :]


def counted(dtype, trips):
    return lambda x: lax.scan(lambda n, _: (n + 1, x * n), jnp.zeros((), dtype), length=trips)[1]


MERGED = {
    "cast": (lambda: jnp.sin(jnp.arange(4096).astype(BF16)[:, None] * rates()),),
    "made narrow": (lambda: jnp.arange(258, dtype=BF16),),
    "f16": (lambda: jnp.arange(4096, dtype=jnp.float16),),
    "from NumPy": (lambda x: x + jnp.cos(jnp.asarray(np.arange(1024)).astype(x.dtype)), bf(1024)),
    "an argument": (lambda positions: jnp.sin(positions[..., None] * rates(BF16)), i32(8, 2048)),
    "timesteps": (lambda t: jnp.sin(t.astype(BF16)[:, None] * rates()), i32(64)),
    "drawn": (lambda key: jnp.sin(jax.random.randint(key, (64, 1), 0, 1000).astype(BF16) * rates()), KEY),
    "offset": (lambda start: jnp.sin((start + jnp.arange(16)).astype(BF16)), i32()),
    "from a mask": (lambda x: jnp.cumsum((x > 0).astype(BF16), -1), bf(8, 512)),
    "from an integer mask": (lambda mask: jnp.sin(jnp.cumsum(mask, -1).astype(BF16)), i32(8, 512)),
    "complex": (lambda: jnp.exp(1j * jnp.outer(jnp.arange(4096, dtype=BF16), rates())),),
    "distances": (lambda: distances(1024, BF16),),
    "causal mask": (lambda: (lambda p: p[:, None] >= p)(jnp.arange(512, dtype=BF16)),),
    "alibi": (lambda s: jax.nn.softmax(s + (0.5 * jnp.arange(2048)).astype(s.dtype)), bf(8, 2048, 2048)),
    "ids": (lambda table, ids: table[ids.astype(BF16).astype(int)], bf(32000, 128), i32(8, 128)),
    "labels": (lambda y: jax.nn.one_hot(y.astype(BF16), 1000), i32(8, 16)),
    "linspace": (lambda: jnp.linspace(0, 1, 1000, dtype=BF16),),
    "picked on the MXU": (lambda y: (jax.nn.one_hot(y, 8) @ jnp.arange(4096.0).reshape(8, -1)).astype(int), i32(64)),
    "a loop's index": (lambda x: lax.fori_loop(0, 1000, lambda i, x: x * jnp.sin(i.astype(x.dtype)), x), bf(8)),
    "a loop's counter": (counted(BF16, 300), bf(8)),
    "a step counter": (lambda step: step + 1, bf()),
}
MAGNIFIED = {
    "scaled time": (lambda t: jnp.sin(1000 * t.astype(F32)[:, None] * rates()), bf(64)),
    "cast time": (lambda t: jnp.sin(1000 * t.astype(BF16)[:, None] * rates()), f32(64)),
    "frequencies": (lambda: jnp.sin(jnp.arange(4096.0)[:, None] * rates(BF16)),),
    "timescales": (lambda: jnp.sin(jnp.arange(4096.0)[:, None] / (1 / rates()).astype(BF16)),),
    "octaves": (lambda x: jnp.sin(x[..., None] * (2.0 ** jnp.arange(10)).astype(x.dtype)), bf(1024, 3)),
    "on the MXU": (lambda x: jnp.sin(x @ (jnp.eye(3, 128) * 512)), f32(1024, 3)),
    "an index": (lambda table, u: table[(u * 4095).astype(int)], f32(4096, 8), bf(64)),
}
SUMS = {
    "scan": (lambda xs: lax.scan(lambda total, x: (total + x, None), xs[0], xs)[0], bf(64, 128)),
    "a mean": (lambda xs: lax.fori_loop(0, 512, lambda i, total: total + xs[i] / 512, xs[0]), bf(512, 128)),
    "small steps": (lambda x: lax.fori_loop(0, 1000, lambda _, x: x + 1e-3 * jnp.tanh(x), x), bf(128)),
    "segments": (lambda x, ids: jax.ops.segment_sum(x, ids, 8), bf(4096, 128), i32(4096)),
    "cumsum": (jnp.cumsum, bf(4096)),
    "cumprod": (lambda betas: jnp.cumprod(1 - betas), bf(1000)),
    "pooling": (lambda x: lax.reduce_window(x, 0.0, lax.add, (1024,), (1024,), "VALID"), bf(4096)),
    "asked for": (lambda x: jnp.sum(x, 0, dtype=x.dtype), bf(4096, 128)),
    "between calls": (lambda total, x: total + x.mean(), bf(), bf(128)),
}
VARIANCES = {
    "product": (lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, bf(8, 512)),
    "square": (lambda x: jnp.square(x).mean(0, keepdims=True) - jnp.square(x.mean(0, keepdims=True)), bf(512, 8)),
    "cast too late": (lambda x: (x**2).mean(-1).astype(F32) - x.mean(-1).astype(F32) ** 2, bf(8, 512)),
}
AVERAGES = {
    "blend": (lambda ema, w: 0.999 * ema + 0.001 * w, bf(512, 512), bf(512, 512)),
    "0.99": (lambda ema, w: 0.99 * ema + 0.01 * w, bf(512), bf(512)),
    "difference": (lambda ema, w: ema + 0.001 * (w - ema), bf(512, 512), bf(512, 512)),
    "stored narrow": (lambda ema, w: (0.999 * ema.astype(F32) + 0.001 * w).astype(BF16), bf(512), f32(512)),
    "optax": (lambda target, w: optax.incremental_update(w, target, 0.005), bf(512), bf(512)),
    "now and then": (
        lambda ema, w, now: lax.cond(now > 0, lambda: ema + 1e-4 * (w - ema), lambda: ema),
        bf(8),
        bf(8),
        i32(),
    ),
}
FAULTS = {"TPU901": MERGED, "TPU902": MAGNIFIED, "TPU903": SUMS, "TPU905": VARIANCES, "TPU906": AVERAGES}


@pytest.mark.jaxes
@pytest.mark.parametrize(
    ("code", "call"),
    [pytest.param(code, call, id=f"{code}-{name}") for code, calls in FAULTS.items() for name, call in calls.items()],
)
def test_a_fault(code, call):
    assert warned(*call) == [code]


def layers(x, ws, first=lambda x: x):
    return lax.scan(lambda x, w: ((y := first(x)) + jnp.tanh(y @ w), None), x, ws)[0]


SOUND = {
    "rope in f32": (lambda q: q * jnp.sin(jnp.arange(4096)[:, None] * rates()).astype(q.dtype), bf(4096, 64)),
    "a short sequence": (lambda: jnp.sin(jnp.arange(257).astype(BF16)[:, None] * rates()),),
    "a short argument": (lambda positions: jnp.sin(positions.astype(BF16)[..., None] * rates()), i32(8, 128)),
    "even numbers": (lambda: jnp.arange(0, 512, 2).astype(BF16),),
    "an outer product": (lambda: jnp.sin(jnp.einsum("t,f->tf", jnp.arange(4096.0), rates())),),
    "highest": (lambda x: jnp.sin(jnp.dot(x, jnp.eye(3, 128) * 512, precision="highest")), f32(1024, 3)),
    "distances, then a cast": (lambda s: jax.nn.softmax(s - abs(distances(2048, int)).astype(BF16)), bf(2048, 2048)),
    "a divisor": (lambda x: x / jnp.arange(1, 1025).astype(BF16), bf(1024)),
    "an expectation": (lambda p: (p * jnp.arange(1024).astype(BF16)).sum(-1), bf(8, 1024)),
    "pixels": (lambda x: x.astype(BF16) / 255, shaped(jnp.uint8)(8, 224, 224, 3)),
    "a count": (lambda x, ids: x.sum() / (ids > 0).sum().astype(BF16), bf(8, 1024), i32(8, 1024)),
    "a mask": (lambda s, ids: jax.nn.softmax(s + (1 - (ids > 0).astype(BF16)) * -1e9), bf(8, 1024), i32(8, 1024)),
    "few labels": (lambda y: jax.nn.one_hot(y.astype(BF16), 10), i32(1024)),
    "int8 weights": (lambda x, w: x @ w.astype(BF16), bf(8, 512), shaped(jnp.int8)(512, 512)),
    "quantising": (lambda x: jnp.round(x / abs(x).max() * 127).astype(jnp.int8), bf(8, 512)),
    "siren": (lambda x, w: jnp.sin(30 * (x @ w)), bf(1024, 256), bf(256, 256)),
    "dropout": (lambda x, key: x * jax.random.bernoulli(key, 0.9, x.shape) / 0.9, bf(8, 1024), KEY),
    "noise": (lambda key: jax.random.normal(key, (1024,), BF16), KEY),
    "a short counter": (counted(BF16, 200), bf(8)),
    "jnp's reductions": (lambda x: (x.sum(), x.mean(), x.var(), jnp.linalg.norm(x), jax.nn.softmax(x)), bf(65536)),
    "a residual stream": (layers, bf(8, 128), bf(96, 128, 128)),
    "a named stream": (lambda x, ws: layers(x, ws, lambda x: checkpoint_name(x, "x")), bf(8, 128), bf(96, 128, 128)),
    "its gradient": (jax.grad(lambda ws, x: layers(x, ws).astype(F32).sum()), bf(96, 128, 128), bf(8, 128)),
    "an f32 total": (lambda xs: lax.scan(lambda total, x: (total + x, None), jnp.zeros(8), xs)[0], bf(4096, 8)),
    "a few terms": (lambda xs: lax.scan(lambda total, x: (total + x, None), xs[0], xs)[0], bf(8, 128)),
    "many segments": (lambda x, ids: jax.ops.segment_sum(x, ids, 2048), bf(4096, 128), i32(4096)),
    "an embedding": (jax.grad(lambda w, ids: w.astype(BF16)[ids].sum().astype(F32)), f32(64, 128), i32(64, 512)),
    "a bias": (jax.grad(lambda b, x: jnp.tanh(x + b.astype(BF16)).sum().astype(F32)), f32(128), bf(8192, 128)),
    "two passes": (lambda x: jnp.square(x - x.mean(-1, keepdims=True)).mean(-1), bf(8, 512)),
    "f32 statistics": (lambda x: (lambda x: (x * x).mean(-1) - x.mean(-1) ** 2)(x.astype(F32)), bf(8, 512)),
    "a quick average": (lambda ema, w: 0.9 * ema + 0.1 * w, bf(512), bf(512)),
    "an f32 average": (lambda ema, w: 0.999 * ema + 0.001 * w, f32(512), bf(512)),
    "no state": (lambda x, y: x + 0.001 * y, bf(512), bf(512)),
}


@pytest.mark.jaxes
@pytest.mark.parametrize("call", SOUND.values(), ids=SOUND)
def test_sound_code_draws_not_even_a_note(call):
    assert [finding.message for finding in findings(*call)] == []


def test_the_figures_are_those_of_real_rounding():
    (merged,) = findings(*MERGED["cast"])
    shared = np.unique(np.arange(4096).astype(BF16), return_counts=True)[1][-8:-2].mean()
    assert (merged.cost["largest"], merged.detail) == (4095, f"at the far end, {shared:.0f} neighbours share one value")
    (magnified,) = findings(*MAGNIFIED["cast time"])
    times = np.linspace(0, 1, 100_001)
    assert magnified.cost["off_by"] == pytest.approx(
        1000 * abs(times.astype(BF16).astype(float) - times).max(), rel=0.03
    )


def test_a_shard_of_positions_has_the_range_of_the_whole():
    def embed(x):
        return x * jnp.arange(len(x)).astype(x.dtype)[:, None].astype(int)

    (finding,) = findings(embed, bf(1024, 128), tpu="v5e-8")
    assert finding.cost["largest"] == 1023


def loss(params, x, y, logits_dtype=F32):
    logits = (x @ params["w"].astype(BF16)).astype(logits_dtype)
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def training(optimizer, dtype, apply=optax.apply_updates, logits_dtype=F32):
    def step(params, opt_state, x, y):
        updates, opt_state = optimizer.update(jax.grad(loss)(params, x, y, logits_dtype), opt_state, params)
        return apply(params, updates), opt_state

    params = {"w": shaped(dtype)(512, 1024)}
    return step, params, jax.eval_shape(optimizer.init, params), bf(256, 512), i32(256)


def kahan(params, updates):
    new = optax.apply_updates(params, updates)
    return new, jax.tree.map(lambda new, old, update: update - (new - old), new, params, updates)


def with_noise(params, updates):
    noise = jax.random.uniform(jax.random.key(0), (512, 1024), minval=-1e-4, maxval=1e-4)
    return (params["w"] + updates["w"].astype(F32) + noise).astype(BF16)


WARM_UP = optax.warmup_cosine_decay_schedule(0, 2e-5, 100, 1000)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (training(optax.adam(1e-5), BF16), [("weights", "warning")]),
        (training(optax.chain(optax.clip_by_global_norm(1), optax.adamw(WARM_UP)), BF16), [("weights", "warning")]),
        (training(optax.lion(1e-5, b2=0.9), BF16), [("weights", "warning")]),
        (training(optax.sgd(1e-4), BF16), [("weights", "warning")]),
        (training(optax.apply_if_finite(optax.adam(1e-5), 3), BF16), [("weights", "warning")]),
        (training(optax.adam(1e-3), BF16), [("average", "warning"), ("weights", "note")]),
        (training(optax.adam(1e-3, b2=0.95), BF16), [("weights", "note")]),
        (training(optax.sgd(0.1), BF16), [("weights", "note")]),
        (training(optax.lion(1e-4, mu_dtype=BF16), F32), [("average", "note")]),
        (training(optax.adamw(WARM_UP), F32), []),
        (training(optax.adam(1e-5, mu_dtype=BF16), F32), []),
        (training(optax.sgd(1e-5), BF16, kahan), []),
        (training(optax.sgd(1e-5), BF16, with_noise), []),
    ],
)
def test_an_optimizer(call, expected):
    assert [(finding.cost["reason"], finding.severity) for finding in findings(*call)] == expected


def test_the_step_of_a_schedule_is_its_peak():
    (finding,) = findings(*training(optax.adam(WARM_UP), BF16))
    assert finding.cost["step"] == pytest.approx(2e-5, rel=0.02)


@pytest.mark.jaxes
def test_a_loss_in_bf16_is_a_warning_only_in_training():
    assert warned(*training(optax.adam(1e-3), F32, logits_dtype=BF16)) == ["TPU904"]
    for transform in (jax.grad, jax.value_and_grad):
        assert warned(transform(lambda x: jax.nn.logsumexp(x, -1).mean()), bf(8, 1000)) == ["TPU904"]
        assert warned(transform(lambda s, v: (jax.nn.softmax(s) @ v).sum()), bf(512, 512), bf(512, 64)) == []
    assert [(each.code, each.severity) for each in findings(jax.nn.log_softmax, bf(8, 1000))] == [("TPU904", "note")]


def test_a_precision_that_angles_need_is_not_advised_away():
    def features(x, scale):
        return jnp.sin(jnp.dot(x, jnp.eye(3, 4096) * scale, precision="highest")).sum(-1)

    found = [lint(lambda x, s=scale: features(x, s), f32(65536, 3), select=["TPU404"]).findings for scale in (1, 512)]
    assert list(map(len, found)) == [1, 0]


def test_the_remedy_for_a_promotion_keeps_the_loss_in_f32():
    def model(params, x, ends):
        for w in params:
            x = jnp.tanh(x @ w / np.sqrt(2))
        return ends(x @ params[0])

    def remedy(ends):
        report = lint(lambda params, x: model(params, x, ends), [bf(1024, 1024)] * 3, bf(8192, 1024), select=["TPU403"])
        return report.findings[0].help

    assert remedy(jax.nn.log_softmax).startswith("keep the loss in f32, and for the rest, a NumPy number")
    assert remedy(jnp.tanh).startswith("a NumPy number")
