"""TPU501 to TPU503."""

import jax
import jax.numpy as jnp
import optax
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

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


@pytest.mark.parametrize(("heads", "verdict"), [(4, "fits"), (6, "tight"), (9, "tight"), (12, "does not fit")])
def test_between_a_sure_fit_and_a_refusal_it_is_tight(heads, verdict, bf16):
    assert lint(attend, *[bf16(heads, 32768, 128)] * 3).targets[0].fit == verdict


@pytest.mark.parametrize(
    ("is_scanned", "layers", "severity"), [(False, 32, "warning"), (True, 32, "error"), (False, 96, "error")]
)
def test_the_compiler_rematerialises_layers_but_not_a_loops_stack(is_scanned, layers, severity, bf16):
    def loss(w, x):
        if is_scanned:
            return jax.lax.scan(lambda x, _: (jax.nn.relu(x @ w), None), x, length=layers)[0].sum()
        for _ in range(layers):
            x = jax.nn.relu(x @ w)
        return x.sum()

    (finding,) = found("TPU501", jax.grad(loss), bf16(4096, 4096), bf16(2**17, 4096))
    assert finding.cost["peak_bytes"] > layers * GIB
    assert (finding.severity, "tight" in finding.message) == (severity, severity == "warning")


def on(spec, *shape):
    mesh = AbstractMesh((8,), ("data",), (AxisType.Auto,))
    return jax.ShapeDtypeStruct(shape, "bfloat16", sharding=None if spec is None else NamedSharding(mesh, spec))


def test_the_scores_of_many_short_sequences_need_not_all_be_held(bf16):
    (target,) = lint(attend, *[bf16(8192, 2048, 16)] * 3).targets
    assert (target.peak_bytes > 64 * GIB, target.fit) == (True, "tight")


def test_a_matmul_can_gather_its_weight_in_pieces():
    report = lint(lambda w, x: x @ w, on(P("data"), 2**16, 2**18), on(P("data"), 1024, 2**16), tpu="v5e-8")
    assert (report.targets[0].peak_bytes > 32 * GIB, report.targets[0].fit) == (True, "tight")


@pytest.mark.parametrize(
    ("weights", "batch", "width", "guess"),
    [
        (None, None, 2**18, "it is data-parallel"),
        (None, P("data"), 2**18, "`w` is sharded as tpulint guessed"),
        (P(), P("data"), 2**18, None),
        (None, None, 2**21, None),
    ],
)
def test_it_is_no_error_if_another_sharding_than_the_guessed_one_could_fit(weights, batch, width, guess):
    (finding,) = found("TPU501", lambda w, x: x @ w, on(weights, 2**16, width), on(batch, 1024, 2**16), tpu="v5e-8")
    assert (finding.severity, finding.message.partition(", if ")[2]) == (("warning", guess) if guess else ("error", ""))


MAKES_WEIGHTS = """
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

def make(key):
    return [jax.random.normal(each, (32768, 32768)) for each in jax.random.split(key, 5)]

@jax.jit
def forward(weights, x):
    return sum(x @ w for w in weights)

if __name__ == "__main__":
    columns = NamedSharding(jax.make_mesh((4,), ("model",), (AxisType.Auto,)), P(None, "model"))
    forward({}, jnp.ones((128, 32768)))
"""


def test_weights_made_under_out_shardings_are_never_whole(project):
    project.model(MAKES_WEIGHTS.format("jax.jit(make, out_shardings=columns)(jax.random.key(0))"))
    result = project.check("--tpu", "v5e-4", "--select", "TPU501")
    assert (result.findings(), [target["fit"] for target in result.report["targets"]]) == ([], ["fits"])


def test_weights_made_outside_jit_fill_one_device_before_they_are_split(project):
    project.model(MAKES_WEIGHTS.format("jax.device_put(make(jax.random.key(0)), columns)"))
    (finding,) = project.observe("--tpu", "v5e-4", "--select", "TPU501", "model.py").findings()
    assert (finding["severity"], finding["cost"]["peak_bytes"]) == ("warning", 20 * GIB)


def test_the_report_and_the_profile_say_tight(project):
    project.model("def forward(w, x):\n    return x @ w")
    call = "model.py", "--target", "forward(bf16[65536, 122880], bf16[128, 65536])"
    assert "peak 15 GiB (tight)" in project.run("check", *call).out
    assert "tight, at 96%" in project.run("profile", *call).out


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
