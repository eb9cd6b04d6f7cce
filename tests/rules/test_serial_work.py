"""TPU312 to TPU314: work that runs in turn, or need not run at all."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tpulint import lint


def shaped(dtype):
    return lambda *shape: jax.ShapeDtypeStruct(shape, dtype)


bf, f32, i32 = shaped(jnp.bfloat16), shaped(jnp.float32), shaped(jnp.int32)


def found(code, function, *arguments):
    report = lint(function, *arguments, select=[code])
    assert report.targets[0].status == "traced"
    return report.findings


def seconds(function, *arguments):
    return lint(function, *arguments, select=["TPU0"]).targets[0].seconds


def policy(w, x):
    return jnp.tanh(jnp.tanh(x @ w) @ w)


def mapped(w, xs):
    return lax.map(lambda x: policy(w, x), xs)


def filled(w, xs):
    return lax.fori_loop(0, len(xs), lambda i, out: out.at[i].set(policy(w, xs[i])), jnp.zeros_like(xs))


def summed(w, xs):
    return lax.scan(lambda total, x: (total + policy(w, x).astype(float).sum(), None), 0.0, xs)[0]


def with_keys(w, xs):
    def step(key, x):
        key, own = jax.random.split(key)
        return key, policy(w, x + jax.random.normal(own, x.shape, x.dtype))

    return lax.scan(step, jax.random.key(0), xs)[1]


@pytest.mark.parametrize(
    "loop", [mapped, filled, summed, with_keys, jax.grad(lambda w, xs: mapped(w, xs).astype(float).sum())]
)
def test_independent_passes(loop):
    (finding,) = found("TPU312", loop, bf(256, 256), bf(4096, 256))
    assert (finding.severity, finding.help) == ("warning", "use `jax.vmap`")


def test_the_saving_is_that_of_vmap():
    arguments = bf(512, 512), bf(1024, 8, 512)
    (finding,) = found("TPU312", mapped, *arguments)
    saved = seconds(mapped, *arguments) - seconds(jax.vmap(policy, (None, 0)), *arguments)
    assert finding.saving.seconds == pytest.approx(saved, rel=0.05)


def test_passes_that_do_not_fit_at_once_are_batched_in_part():
    def wide(w, xs):
        return lax.map(lambda x: jax.nn.logsumexp(x @ w), xs)

    (finding,) = found("TPU312", wide, bf(256, 65536), bf(2**20, 256))
    assert "batch_size=" in finding.help
    assert finding.cost["batch"] * 65536 * 2 < 16e9


def accumulated(w, xs):
    gradient = jax.grad(lambda w, x: policy(w, x).astype(float).sum())
    return lax.scan(lambda total, x: (total + gradient(w, x), None), jnp.zeros_like(w), xs)[0]


@pytest.mark.parametrize(
    "call",
    [
        (lambda w, xs: lax.scan(lambda h, x: (policy(w, h + x),) * 2, xs[0], xs), bf(256, 256), bf(4096, 256)),
        (lambda w, xs: lax.scan(lambda t, x: (t + x, t + x), xs[0], xs), bf(256, 256), bf(4096, 256)),
        (lambda ws, x: lax.scan(lambda x, w: (x + policy(w, x), None), x, ws), bf(64, 256, 256), bf(8, 256)),
        (mapped, bf(2048, 2048), bf(16, 4096, 2048)),
        (lambda w, xs: lax.map(lambda x: policy(w, x), xs, batch_size=8192), bf(1024, 1024), bf(65536, 1024)),
        (accumulated, bf(256, 256), bf(64, 8, 256)),
        (
            lambda w, xs: lax.map(lambda x: lax.cond(x[0] > 0, policy, lambda w, x: x, w, x), xs),
            bf(256, 256),
            bf(512, 256),
        ),
        (lambda x, at: lax.map(lambda i: lax.dynamic_slice_in_dim(x, i, 8) * 2, at), bf(4096, 256), i32(512)),
        (lambda x, ws: lax.map(lambda w: lax.conv(x, w, (1,), "SAME"), ws), bf(8, 8, 64), bf(512, 8, 8, 3)),
    ],
    ids=["recurrent", "running sum", "layers", "large passes", "batched", "microbatches", "branches", "at", "conv"],
)
def test_a_loop_that_is_needed(call):
    assert not found("TPU312", *call)


def cayley(weights, x):
    skew, eye = weights - weights.T, jnp.eye(len(weights))
    return x @ jnp.linalg.solve(eye + skew, eye - skew)


def test_a_solve_in_a_layer():
    (serving,) = found("TPU313", cayley, f32(1024, 1024), f32(256, 1024))
    (training,) = found("TPU313", jax.grad(lambda w, x: (cayley(w, x) ** 2).sum()), f32(1024, 1024), f32(256, 1024))
    assert (serving.severity, training.severity) == ("warning", "warning")
    assert ("compute it once" in serving.help, "Newton-Schulz" in training.help) == (True, True)


@pytest.mark.parametrize(
    "call",
    [(jnp.linalg.solve, f32(1024, 1024), f32(1024, 8)), (cayley, f32(32, 32), f32(2**24, 32))],
    ids=["alone", "small"],
)
def test_a_solve_that_is_the_point_or_is_cheap(call):
    assert not found("TPU313", *call)


def one_hot(position, cache):
    return jax.nn.one_hot(position, cache.shape[1], dtype=cache.dtype)


REWRITES = {
    "blend": lambda c, new, p: c * (1 - one_hot(p[0], c)[:, None]) + new * one_hot(p[0], c)[:, None],
    "added": lambda c, new, p: c + new * one_hot(p, c)[..., None],
    "einsum": lambda c, new, p: c + jnp.einsum("bt,bd->btd", one_hot(p, c), new[:, 0]),
    "where": lambda c, new, p: jnp.where((jnp.arange(c.shape[1]) == p[0])[:, None], new, c),
    "shift": lambda c, new, p: jnp.concatenate([c[:, 1:], new], 1),
    "roll": lambda c, new, p: jnp.roll(c, -1, 1).at[:, -1:].set(new),
}
WRITES = {
    "slice": lambda c, new, p: lax.dynamic_update_slice(c, new, (0, p[0], 0)),
    "rows": lambda c, new, p: c.at[jnp.arange(len(c)), p].set(new[:, 0]),
    "decay": lambda c, new, p: c * 0.9 + new,
    "mask": lambda c, new, p: jnp.where((jnp.arange(c.shape[1]) < p[0])[:, None], c, 0),
    "half": lambda c, new, p: jnp.concatenate([c[:, 2048:], jnp.repeat(new, 2048, 1)], 1),
}
CACHE = bf(16, 4096, 512), bf(16, 1, 512), i32(16)


@pytest.mark.parametrize("write", REWRITES.values(), ids=REWRITES)
def test_a_rewritten_cache(write):
    (finding,) = found("TPU314", jax.jit(write, donate_argnums=0), *CACHE)
    assert finding.severity == "warning"


def test_the_saving_is_that_of_a_write_in_place():
    bad, good = (jax.jit(write, donate_argnums=0) for write in (REWRITES["blend"], WRITES["slice"]))
    (finding,) = found("TPU314", bad, *CACHE)
    assert finding.saving.seconds == pytest.approx(seconds(bad, *CACHE) - seconds(good, *CACHE), rel=0.1)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_cache_that_is_written_in_place_or_all_changes(write):
    assert not found("TPU314", jax.jit(write, donate_argnums=0), *CACHE)


def test_an_edit_of_logits_is_no_cache():
    assert not found("TPU314", lambda logits, y: logits - one_hot(y, logits), bf(4096, 32000), i32(4096))


@pytest.mark.parametrize(
    "call",
    [
        (lambda ids: jnp.bincount(ids, length=64), i32(2**20)),
        (lambda x: jnp.histogram(x, 32, (0, 1))[0], f32(2**20)),
        (lambda ids: jnp.zeros(256).at[ids].add(1.0), i32(64, 4096)),
        (lambda x, ids: jax.ops.segment_sum(x, ids, 16), f32(2**20), i32(2**20)),
        (lambda y, guess: jnp.zeros((10, 10), int).at[y, guess].add(1), i32(2**20), i32(2**20)),
        (jax.vmap(lambda ids: jnp.bincount(ids, length=16)), i32(64, 16384)),
    ],
    ids=["bincount", "histogram", "add", "segments", "confusion", "each row"],
)
def test_counting_by_scatter(call):
    assert any(each.severity == "warning" and "one_hot" in each.help for each in found("TPU305", *call))
