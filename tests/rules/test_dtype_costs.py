"""TPU402, TPU404, TPU405 and TPU406."""

import json

import jax
import jax.numpy as jnp
import pytest

import tpulint
from tpulint.rules.dtypes.slow_svd import COMPILE_SECONDS


def array(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))


def square(dtype, side=2048):
    return array(dtype, side, side)


def lint(code, function, *arguments, **options):
    report = tpulint.lint(function, *arguments, select=[code], **options)
    assert not report.incomplete
    return report.findings


def severities(*arguments, **options):
    return [finding.severity for finding in lint(*arguments, **options)]


def recorded(checkout, name):
    return map(json.loads, (checkout / f"benchmarks/compiler/recorded/{name}.jsonl").read_text().splitlines())


def chain(x, w, precision=None):
    x = jnp.tanh(jnp.dot(x, w, precision=precision))
    return jnp.dot(x, w, precision=precision)


@pytest.mark.parametrize(("dtype", "name"), [("float64", "f64"), ("complex64", "c64")])
def test_an_emulated_dtype_is_one_warning_for_all_its_lines(dtype, name):
    with jax.enable_x64():
        (finding,) = lint("TPU402", chain, square(dtype), square(dtype))
        assert severities("TPU402", chain, square(dtype, 16), square(dtype, 16)) in ([], ["note"])
    assert (finding.severity, finding.cost["dtype"], finding.occurrences) == ("warning", name, 3)
    assert {span.line - chain.__code__.co_firstlineno for span in finding.spans} >= {1, 2}


def test_native_dtypes_and_an_f64_scalar_are_quiet():
    def with_a_total(x, w, total):
        y = chain(x, w)
        return y, total + y[0, 0]

    with jax.enable_x64():
        assert lint("TPU402", with_a_total, square("float32"), square("float32"), array("float64")) == ()


def test_work_on_a_spectrum_is_a_note_and_a_product_by_parts_is_quiet():
    def convolve(x, y):
        return jnp.fft.irfft(jnp.fft.rfft(x) * jnp.fft.rfft(y))

    def by_parts(z, w):
        return jax.lax.complex(z.real @ w, z.imag @ w)

    assert severities("TPU402", convolve, square("float32"), square("float32")) == ["note"]
    assert lint("TPU402", by_parts, square("complex64"), square("float32")) == ()


@pytest.mark.parametrize(
    ("dtype", "precision", "expected"),
    [
        ("float32", "highest", ["warning"]),
        ("float32", "BF16_BF16_F32_X6", ["warning"]),
        ("float32", "high", ["note"]),
        ("float32", ("high", "default"), ["note"]),
        ("float32", None, []),
        ("bfloat16", "highest", []),
    ],
)
def test_precision_costs_only_on_wide_operands(dtype, precision, expected):
    assert severities("TPU404", lambda x, w: chain(x, w, precision), square(dtype), square(dtype)) == expected


def test_a_small_precise_matmul_and_jaxs_own_are_quiet():
    def routed(x, w):
        return chain(x, w), jnp.dot(x[:8, :128], w[:128, :8], precision="highest")

    assert lint("TPU404", routed, square("float32"), square("float32")) == ()
    assert lint("TPU404", jnp.linalg.pinv, square("float32")) == ()


def test_a_precision_context_is_reported_where_it_opens():
    def careful(x, w):
        with jax.default_matmul_precision("float32"):
            return chain(x, w)

    (finding,) = lint("TPU404", careful, square("float32"), square("float32"))
    assert (finding.line, finding.occurrences, len(finding.related)) == (careful.__code__.co_firstlineno + 1, 2, 2)


def test_settings_of_the_whole_process_are_pointed_at(project):
    project.model("""
        jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_enable_x64", True)
        def f(x):
            return x @ x
    """)
    result = project.targets("f(f32[2048, 2048])", "f(f32[4096, 4096])", "f(f64[2048, 2048])")
    assert sorted(result.alarms) == [("TPU402", 6), ("TPU404", 3)]
    assert [related["line"] for related in result.findings("TPU402")[0]["related"]] == [4]


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (square("float32", 256), ["warning"]),
        (square("complex64", 128), ["warning"]),
        (array("float32", 4096, 64), ["note"]),
        (array("float32", 4096, 3, 3), []),
    ],
    ids=str,
)
def test_an_svd_by_its_shorter_side(matrix, expected):
    findings = lint("TPU405", lambda a: jnp.linalg.svd(a, full_matrices=False), matrix)
    assert [finding.severity for finding in findings] == expected
    assert all(("converge" in finding.message) == (matrix.dtype == "complex64") for finding in findings)


def test_an_svd_inside_pinv_is_found_and_the_alternatives_are_quiet():
    assert severities("TPU405", lambda a: jnp.linalg.pinv(a), square("float32", 512)) == ["warning"]
    assert severities("TPU405", jnp.linalg.pinv, square("float32", 512), thresholds={"svd-size": 1024}) == ["note"]
    assert lint("TPU4", lambda a: (jax.scipy.linalg.polar(a), jnp.linalg.qr(a)), square("float32", 512)) == ()


def test_compile_times_are_the_recorded_ones(checkout):
    rows = [row for row in recorded(checkout, "svd") if (row["call"], row["dtype"]) == ("svd", "float32")]
    assert {row["shape"][0]: row["seconds"] for row in rows} == COMPILE_SECONDS


def decode(x, weights):
    return jax.lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)[0]


@pytest.mark.parametrize(("chip", "dtypes"), [("v5e", ["int8"]), ("v6e", ["int8", "fp8"]), ("v7x", ["fp8"])])
def test_weight_bound_layers_are_one_note_with_the_chips_dtypes(chip, dtypes):
    (finding,) = lint("TPU406", decode, array("bfloat16", 8, 4096), array("bfloat16", 12, 4096, 4096), tpu=chip)
    assert (finding.severity, finding.occurrences, finding.cost["dtypes"]) == ("note", 12, dtypes)
    assert finding.cost["weight_bytes"] == 12 * 4096 * 4096 * 2
    assert 0.4 < finding.cost["saved_time_share"] < 0.5


def test_a_large_batch_training_a_cache_and_narrow_weights_draw_no_note():
    x, weights = array("bfloat16", 8, 4096), array("bfloat16", 12, 4096, 4096)
    assert lint("TPU406", decode, array("bfloat16", 4096, 4096), weights) == ()
    assert lint("TPU406", decode, x, weights, train=True) == ()
    assert lint("TPU406", decode, x, weights, thresholds={"weight-share": 0.6}) == ()
    assert lint("TPU406", lambda x, w: x @ w.astype(x.dtype), x, square("int8", 4096)) == ()
    assert lint("TPU406", lambda q, keys: q @ keys, array("bfloat16", 12, 8, 4096), weights) == ()


def test_the_compiler_confirms_each_remedy(checkout, monkeypatch):
    monkeypatch.syspath_prepend(checkout / "benchmarks/compiler")
    from dtype_remedies import PAIRS

    rows = {row["name"]: row for row in recorded(checkout, "dtype_remedies")}
    for name, pair in PAIRS.items():
        before, after = rows[name]["before"], rows[name]["after"]
        assert min(after[figure] / before[figure] for figure in ("cycles", "bytes")) < 0.7, name
        with jax.enable_x64(pair.x64):
            fault, mended = (severities(pair.code, f, *args, tpu=pair.chip) for f, args in (pair.before, pair.after))
        assert len(fault) == 1 and "warning" not in mended, name
        if pair.code != "TPU406" and after["cycles"] < 0.7 * before["cycles"]:
            assert fault == ["warning"], name
        if abs(after["cycles"] / before["cycles"] - 1) < 0.02 or pair.code == "TPU406":
            assert (fault, mended) == (["note"], []), name


def test_a_complex_tensor_train_on_v4(project, checkout):
    result = project.observe(
        "--tpu", "v4", "--select", "TPU4", checkout / "fixtures/tensor_train.py", "--multiple", "64"
    )
    assert [code for code, _ in result.alarms] == ["TPU402", "TPU405"]


def test_one_bf16_number_in_an_f32_model_is_no_promotion():
    def masked(x, w):
        return chain(jnp.where(x > 0, x @ w, jnp.finfo(jnp.bfloat16).min), w)

    assert severities("TPU403", masked, square("float32"), square("float32")) == []
