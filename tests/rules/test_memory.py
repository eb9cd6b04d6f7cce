"""TPU501 to TPU503."""

import jax
import jax.numpy as jnp
import optax
import pytest

from tpulint import lint

GIB = 2**30


def found(code, *arguments, **options):
    report = lint(*arguments, select=[code], **options)
    assert report.targets[0].status == "traced"
    return report.findings


def attend(q, k, v):
    scores = jnp.einsum("hqd,hkd->hqk", q, k)
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores), v)


@pytest.mark.parametrize(("heads", "expected"), [(6, []), (7, ["note"]), (9, ["warning"]), (12, ["error"])])
def test_it_is_an_error_only_beyond_the_margin(heads, expected, bf16):
    findings = found("TPU501", attend, *[bf16(heads, 32768, 128)] * 3)
    assert [finding.severity for finding in findings] == expected
    for finding in findings:
        assert finding.line == attend.__code__.co_firstlineno + 1
        assert finding.cost["largest"][0]["bytes"] == heads * 2 * GIB


def test_arguments_have_no_margin_and_a_larger_chip_holds_them(bf16):
    arguments = jnp.matmul, bf16(128, 65536), bf16(65536, 131072)
    (finding,) = found("TPU501", *arguments)
    assert (finding.severity, "bf16[65536,131072]" in finding.label) == ("error", True)
    assert not found("TPU501", *arguments, tpu="v5p")


def sgd(params, x):
    return params - 0.1 * jax.grad(lambda w: jnp.tanh(x @ w).sum())(params)


def test_state_counts_twice_only_under_a_jit_that_keeps_it(bf16):
    arguments = bf16(65536, 81920), bf16(128, 65536)
    (finding,) = found("TPU501", jax.jit(sgd), *arguments)
    assert (finding.severity, finding.help.startswith("donate")) == ("error", True)
    assert not found("TPU501", sgd, *arguments)
    assert not found("TPU501", jax.jit(sgd, donate_argnums=0), *arguments)


def test_weights_and_optimizer_state_are_named_with_the_saving(bf16):
    adam, w = optax.adam(1e-3), bf16(8192, 32768)

    def step(params, moments, x):
        updates, moments = adam.update(jax.grad(lambda w: jnp.tanh(x @ w).sum())(params), moments)
        return optax.apply_updates(params, updates), moments

    arguments = w, jax.eval_shape(adam.init, w), bf16(8192, 8192)
    (finding,) = found("TPU502", jax.jit(step), *arguments)
    donated = lint(jax.jit(step, donate_argnums=(0, 1)), *arguments, select=["TPU502"])
    assert (finding.severity, finding.cost["arguments"]) == ("warning", ["params", "moments"])
    assert (donated.findings, donated.targets[0].peak_bytes) == ((), finding.cost["peak_bytes_if_donated"])
    assert found("TPU502", jax.jit(step, donate_argnums=0), *arguments)[0].cost["arguments"] == ["moments"]
    assert found("TPU502", step, *arguments)[0].severity == "note"


def test_a_cache_is_state_even_inside_a_loop(bf16):
    def fill(cache, row):
        return jax.lax.fori_loop(0, 4, lambda index, cache: cache.at[index].set(row), cache)

    (finding,) = found("TPU502", jax.jit(fill), bf16(262144, 4096), bf16(4096))
    assert (finding.severity, finding.cost["state_bytes"]) == ("warning", 2 * GIB)


@pytest.mark.parametrize(
    "function",
    [lambda x, w: x + jnp.tanh(x @ w), lambda x, w: 2 * x, jax.grad(lambda x, w: (x**2).sum() + (x @ w).sum())],
)
def test_a_result_shaped_like_an_argument_is_not_state(function, bf16):
    assert not found("TPU502", jax.jit(function), bf16(16384, 8192), bf16(8192, 8192))


def test_a_run_shows_that_a_result_is_fed_back(project):
    project.script("""
        diffuse = jax.jit(lambda field: field + 0.1 * jnp.roll(field, 1))
        field = jnp.zeros((16384, 32768))
        for _ in range(3):
            field = diffuse(field)
    """)
    (finding,) = project.observe("train.py").findings("TPU502")
    assert (finding["severity"], finding["cost"]["arguments"]) == ("warning", ["field"])


def test_scores_warn_by_their_share_of_the_chip(bf16):
    (finding,) = found("TPU503", attend, *[bf16(8, 16384, 128)] * 3)
    assert (finding.severity, finding.cost["kind"], finding.cost["bytes"]) == ("warning", "scores", 4 * GIB)
    assert found("TPU503", attend, *[bf16(8, 16384, 128)] * 3, tpu="v5p")[0].severity == "note"
    assert not found("TPU503", attend, *[bf16(4096, 128, 128)] * 3)


def test_an_argument_with_no_name_is_donated_by_number(bf16):
    (unnamed,) = found("TPU502", jax.jit(lambda *arrays: arrays[0].at[0].set(1)), bf16(16384, 16384))
    (named,) = found("TPU502", jax.jit(lambda cache: cache.at[0].set(1)), bf16(16384, 16384))
    assert unnamed.help.startswith("pass donate_argnums to jit")
    assert named.help.startswith("pass donate_argnames=('cache',) to jit")


def test_the_exponential_of_an_inner_product_is_no_softmax(bf16):
    def scaled(x, y):
        sums = jnp.cumsum(x)
        return jnp.exp(sums @ y) * jnp.cumsum(sums)

    assert not found("TPU503", scaled, bf16(2**28), bf16(2**28))


def test_train_allows_for_the_optimizer_that_it_leaves_out(project):
    project.model("def forward(weights, x):\n    for w in weights:\n        x = jnp.tanh(x @ w)\n    return x")
    calls = [f"forward([f32[16384, 16384] for _ in range({layers})], f32[256, 16384])" for layers in (2, 5)]
    result = project.targets(*calls, options=("--train", "--select", "TPU501"))
    small, large = result.report["targets"]
    assert "--train leaves out the optimizer" in small["assumed"][0]
    (finding,) = result.findings()
    assert (finding["target"], finding["severity"]) == (calls[1], "warning")
    assert finding["cost"]["optimizer_bytes"] == 10 * 2**30
    assert large["peak_bytes"] < finding["cost"]["hbm_bytes"]
    assert project.targets(*calls, options=("--select", "TPU501")).findings() == []
