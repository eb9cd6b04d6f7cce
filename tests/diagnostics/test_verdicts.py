"""A warning is worth acting on, there is one for each cause, and its saving is what the remedy really gains."""

import jax
import jax.numpy as jnp
import optax
import pytest

from tpulint import lint


def alarms(report):
    return [finding.code for finding in report.findings if finding.severity != "note"]


def only(report, code):
    (finding,) = (finding for finding in report.findings if finding.code == code)
    return finding


def sample(w, hidden):
    return jnp.sort(hidden @ w, axis=-1)[:, -40:]


def layers(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w)
    return x


def unknown_call(a):
    return jax.ffi.ffi_call("unknown", jax.ShapeDtypeStruct(a.shape, a.dtype))(a)


def test_a_tiny_unpriced_op_does_not_demote_a_costly_sort(bf16):
    small = jax.ShapeDtypeStruct((8, 8), "float32")
    report = lint(lambda w, x, a: (sample(w, x), unknown_call(a)), bf16(256, 131072), bf16(256, 256), small)
    assert (len(report.targets[0].unpriced), alarms(report)) == (1, ["TPU307"])


def test_a_huge_unpriced_op_leaves_the_share_unknown(bf16):
    large = jax.ShapeDtypeStruct((16384, 16384), "float32")
    report = lint(lambda w, x, a: (sample(w, x), unknown_call(a)), bf16(256, 131072), bf16(256, 256), large)
    assert "unknown, since ffi_call is not priced" in only(report, "TPU307").message


@pytest.mark.parametrize("width", [300, 330, 1030])
def test_the_saving_of_a_width_is_that_of_a_new_trace(width, bf16):
    def at(size):
        return lint(layers, [bf16(size, size)] * 12, bf16(8192, size))

    report = at(width)
    finding = max(report.findings, key=lambda finding: finding.seconds)
    gained = report.targets[0].seconds - at(finding.cost["priced_size"]).targets[0].seconds
    assert (finding.code, finding.severity, finding.cost["priced_size"]) == ("TPU101", "warning", width // 128 * 128)
    assert finding.saving.seconds == pytest.approx(gained, rel=0.15)
    assert f"= saves: about {finding.saving.seconds * 1e6:.3g} µs" in str(report)


@pytest.mark.parametrize(
    ("shapes", "size", "why"),
    [
        ([(784, 4096), (4096, 1024)], 784, "the data sets this size"),
        ([(784, 4096), (4096, 784)], 784, "the data sets this size"),
        ([(1030, 4096), (4096, 1024)], 1030, "the data sets this size"),
        ([(1024, 1024), (1024, 130)], 130, "the task sets this size"),
        ([(1024, 200), (200, 1024)], 200, "no aligned size near it is quicker"),
        ([(4096, 2040), (2040, 4096)], 2040, "removing the padding saves 0."),
    ],
)
def test_a_size_that_cannot_change_or_does_not_pay_is_a_note_with_its_waste(shapes, size, why, bf16):
    def model(params, x):
        return layers(params, x)

    report = lint(model, [bf16(*shape) for shape in shapes], bf16(8192, shapes[0][0]))
    finding = next(each for each in report.findings if each.cost.get("size") == size)
    assert (alarms(report), why in finding.message, finding.cost["wasted_flops"] > 0) == ([], True, True)


def test_pixels_are_the_datas_when_no_name_says_so(bf16):
    def step(a, c):
        return jax.grad(lambda a: layers(a, c).sum())(a)

    report = lint(step, [bf16(784, 4096), bf16(4096, 128)], bf16(8192, 784))
    assert "the data sets this size" in only(report, "TPU101").message


def test_a_width_that_is_a_small_part_of_the_step_is_a_note(bf16):
    def step(table, up, down, x):
        return table * 0.999, jnp.tanh(x @ up) @ down

    rest = bf16(1024, 300), bf16(300, 1024), bf16(2048, 1024)
    assert only(lint(step, bf16(32768, 32768), *rest), "TPU101").severity == "note"
    assert only(lint(step, bf16(8, 128), *rest), "TPU101").severity == "warning"


def test_the_idle_mxu_is_part_of_the_sort_that_causes_it(bf16):
    arguments = sample, bf16(1024, 131072), bf16(256, 1024)
    report = lint(*arguments)
    assert (alarms(report), only(report, "TPU307").cost["same_cause"]) == (["TPU307"], ["TPU301"])
    assert alarms(lint(*arguments, ignore=["TPU307"])) == ["TPU301"]
    assert sorted(alarms(lint(*arguments, thresholds={"idle-share": 0.5}))) == ["TPU301", "TPU307"]


def test_scores_that_overflow_hbm_are_one_error_with_their_remedy(bf16):
    def attend(q, k, v):
        return jax.nn.softmax((q @ k.mT).astype("float32")).astype(v.dtype) @ v

    report = lint(attend, *[bf16(16, 32768, 128)] * 3)
    assert (alarms(report), "TPU503" in report.findings[0].cost["same_cause"]) == (["TPU501"], True)
    assert report.findings[0].help.startswith("use a fused kernel")


def test_two_causes_stay_two_and_the_larger_saving_comes_first(bf16):
    def both(w, hidden, weights, x):
        return sample(w, hidden), layers(weights, x)

    def order(rows):
        report = lint(both, bf16(256, 131072), bf16(256, 256), [bf16(1030, 1030)] * 2, bf16(rows, 1030))
        return list(dict.fromkeys(alarms(report)))

    assert (order(65536), order(2**21)[:1]) == (["TPU307", "TPU101"], ["TPU101"])


def test_a_role_comes_from_what_the_call_does(bf16):
    def role(function, *arguments):
        return lint(function, *arguments).targets[0].role

    def weights(key):
        return [jax.random.normal(each, (512, 512)) for each in jax.random.split(key)]

    def simulate(key):
        return jnp.sort(jax.random.normal(key, (512, 512))), key

    key, params = jax.random.key(0), [bf16(512, 512)] * 2
    assert role(weights, key) == role(lambda p: (p, optax.adam(0.1).init(p)), params) == "init"
    assert role(layers, params, bf16(8, 512)) == role(simulate, key) == "inference"
    assert role(jax.grad(lambda p, x: layers(p, x).sum()), params, bf16(8, 512)) == "training"


def test_a_name_does_not_decide_the_verdict(project):
    script = """
        @jax.jit
        def {made}(key):
            return [jax.random.normal(each, (1030, 1030)) for each in jax.random.split(key, 4)]
        def forward(weights, x):
            for w in weights:
                x = jnp.tanh(x @ w)
            return x.mean()
        @jax.jit
        def {trained}(weights, x):
            return jax.grad(forward)(weights, x)
        @jax.jit
        def {scored}(weights, x):
            return forward(weights, x)
        weights, x = {made}(jax.random.key(0)), jnp.ones((8192, 1030))
        {trained}(weights, x), {scored}(weights, x)
    """
    verdicts = []
    for names in (("init", "train_step", "evaluate"), ("train", "create_samples", "build_init")):
        project.model(script.format(**dict(zip(("made", "trained", "scored"), names))), "train.py")
        result = project.observe("train.py")
        assert [result.targets[name]["role"] for name in names] == ["init", "training", "evaluation"]
        verdicts.append((result.status, result.alarms))
    assert verdicts == [(1, [("TPU101", 8)])] * 2


def test_a_simulation_that_keeps_little_of_what_it_draws_is_no_init():
    def simulate(key):
        paths = jnp.exp(0.01 * jax.random.normal(key, (4096, 16384)))
        return paths.mean(0), paths.std(0)

    assert lint(simulate, jax.random.key(0)).targets[0].role == "inference"


def decode(params, cache, x):
    keys = jax.lax.dynamic_update_slice(cache, x.reshape(-1, 1, 16, 128), (0, 5, 0, 0))
    scores = jnp.einsum("bhe,bshe->bhs", jnp.einsum("bd,dhe->bhe", x, params["q"]), keys)
    return keys, scores, layers(params["mlp"], x)


@pytest.mark.parametrize(("length", "severity"), [(128, "warning"), (16384, "note")])
def test_a_larger_batch_is_no_remedy_if_its_cache_cannot_fit(length, severity, bf16):
    params = {"q": bf16(2048, 16, 128), "mlp": [bf16(2048, 32768), bf16(32768, 2048)] * 8}
    report = lint(jax.jit(decode, donate_argnums=1), params, bf16(8, length, 16, 128), bf16(8, 2048))
    assert only(report, "TPU309").severity == severity


def test_a_remedy_that_an_error_offers_is_not_repeated_for_another_call(project):
    project.model("""
        def loss(w, x):
            return jax.nn.logsumexp((x @ w).astype("float32")).sum() + jax.nn.softmax(x @ w).max(-1).sum()
        def train(w, x):
            return jax.grad(loss)(w, x)
    """)
    shapes = "(f32[512, 65536], f32[{}, 512])"
    result = project.targets("train" + shapes.format(65536), "loss" + shapes.format(32768))
    assert [(f["code"], f["target"][:5]) for f in result.findings("TPU5")] == [("TPU501", "train")]


def test_a_mean_over_an_axis_that_vmap_named_is_a_reduction(bf16):
    def centred(x, w):
        return jax.vmap(lambda row: (row - jax.lax.pmean(row, "batch")) @ w, axis_name="batch")(x)

    counts = lint(centred, bf16(10, 3), bf16(3, 300)).targets[0].op_counts
    assert (counts["reduction"], counts["reshape"]) == (1, 0)


def test_what_a_file_does_outside_jit_is_no_error(project):
    project.model("""
        blocks = jnp.where(jax.random.bernoulli(jax.random.key(0), 0.5, (4096, 4096)))[0]
        @jax.jit
        def pick(x):
            return (x @ x)[blocks]
        def piecewise(x):
            return x if x.sum() > 0 else (x @ x).sum()
        pick(jnp.ones((256, 256)))
        jax.grad(piecewise)(jnp.ones((256, 256)))
    """)
    assert project.check("model.py").findings("TPU201", "error") == []


def test_an_example_so_small_that_it_only_starts_kernels_starves_nothing(project):
    project.model("""
        @jax.jit
        def unroll(w, h):
            def step(h, _):
                h = h @ w
                for _ in range(4):
                    h = h / jnp.abs(h).max() - h.mean(0)
                return h, h
            return jax.lax.scan(step, h, length=2000)
        unroll(jnp.ones((128, 128)), jnp.ones((8, 128)))
    """)
    assert "starting kernels" in project.check("model.py").findings("TPU301", "note")[0]["message"]
