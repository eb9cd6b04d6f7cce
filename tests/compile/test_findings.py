"""What the real compiler adds to, confirms in and drops from a report."""

import pytest

pytestmark = pytest.mark.usefixtures("libtpu")


def by_target(result, code):
    return {finding["target"].partition("(")[0]: finding for finding in result.findings(code)}


def test_copies_and_padding_are_the_compilers(project):
    project.model(
        """
        def append(cache, new):
            return jnp.concatenate([cache, new], axis=1)

        def relaid(a, b):
            return a @ b

        def centre(x, w):
            y = (x @ w).reshape(32, 64, 64, 32, 8)
            return (y - y.mean((1, 2, 4), keepdims=True)).reshape(x.shape)

        def tiles(x):
            return x * 2

        def looped(x, w):
            return jax.lax.scan(lambda h, _: (h @ w, None), x, length=7)[0]
        """,
        "modèle.py",
    )
    project.write("pyproject.toml", "[tool.tpulint.thresholds]\nidle-share = 0.7\n")
    calls = ["append(bf16[16, 8192, 1024], bf16[16, 16, 1024])", "relaid(f32[128, 1000, 128], f32[128, 256])"]
    calls += ["centre(bf16[32, 64, 64, 256], bf16[256, 256])", "tiles(f32[24, 24, 24, 24, 24, 5])"]
    calls += ["looped(bf16[128, 128], bf16[128, 128])"]
    estimated = project.targets(*calls, file="modèle.py")
    compiled = project.targets(*calls, file="modèle.py", options=["--compile"])
    assert {finding["basis"] for finding in estimated.findings()} == {"estimate"}
    assert {finding["basis"] for code in ("TPU103", "TPU302", "TPU303") for finding in compiled.findings(code)} == {
        "compiler"
    }
    confirmed = by_target(compiled, "TPU303")["append"]
    assert (confirmed["line"], confirmed["column"], confirmed["severity"]) == (4, 12, "warning")
    assert confirmed["cost"]["bytes"] == pytest.approx(2 * 2 * 16 * 8192 * 1024, rel=0.01)
    assert set(by_target(estimated, "TPU302")) == {"centre"}
    assert {name: finding["line"] for name, finding in by_target(compiled, "TPU302").items()} == {"relaid": 7}
    assert "centre" in set(by_target(estimated, "TPU301")) - set(by_target(compiled, "TPU301"))
    padded = by_target(compiled, "TPU103")["tiles"]
    assert (padded["line"], padded["cost"]["padded_bytes"]) == (14, 4 * 128 * 24**4 * 5)
    assert compiled.targets[calls[3]]["argument_bytes"] == padded["cost"]["padded_bytes"]

    before, after = estimated.targets[calls[1]], compiled.targets[calls[1]]
    assert (before["compiler"], before["estimated"]) == (None, None)
    assert after["estimated"] == {key: before[key] for key in ("peak_bytes", "argument_bytes", "traffic_bytes")}
    parts = after["argument_bytes"] + after["compiler"]["result_bytes"] + after["compiler"]["temporary_bytes"]
    assert after["peak_bytes"] == parts > 1.3 * before["peak_bytes"]
    looped = compiled.targets[calls[4]]
    assert [(row["line"], row["runs"]) for row in looped["compiler"]["matmuls"]] == [(17, 7)]
    assert "traffic_bytes" not in looped["estimated"]


def test_refusals_are_errors_at_their_lines(project):
    project.model(
        """
        from jax.experimental import pallas as pl

        def gram(x):
            return jax.lax.optimization_barrier(x @ x.T).sum()

        def spectrum(x):
            return jnp.linalg.eig(x + 1)

        def double(x, rows):
            def kernel(source, out):
                out[...] = 2 * source[...]
            block = pl.BlockSpec((rows, 2048), lambda i: (i, 0))
            like = jax.ShapeDtypeStruct(x.shape, x.dtype)
            return pl.pallas_call(kernel, like, grid=(len(x) // rows,), in_specs=[block], out_specs=block)(x)

        def tpulint_targets():
            array = lambda *shape: jax.ShapeDtypeStruct(shape, "float32")
            return {
                "gram": (gram, (array(131072, 128),)),
                "spectrum": (spectrum, (array(8, 8),)),
                "update": (lambda state: state.at[0].add(1), (array(65536, 40960),)),
                "donated": (jax.jit(lambda state: state + 1, donate_argnums=0), (array(65536, 40960),)),
                "large": (lambda x: double(x, 576), (array(1152, 2048),)),
                "ragged": (lambda x: double(x, 3), (array(6, 2048),)),
            }
        """
    )
    result = project.check("model.py", "--compile")
    found = {f["target"]: (f["code"], f["severity"], f["line"]) for f in result.findings() if f["basis"] == "compiler"}
    assert found == {
        "gram": ("TPU501", "error", 6),
        "spectrum": ("TPU401", "error", 9),
        "update": ("TPU501", "warning", 23),
        "large": ("TPU802", "error", 16),
        "ragged": ("TPU801", "error", 16),
    }
    assert len(result.findings(severity="error")) == 4
    assert result.targets["gram"]["peak_bytes"] == pytest.approx(4 * 131072**2, rel=0.01)
    assert result.targets["donated"]["peak_bytes"] == 4 * 65536 * 40960
    assert by_target(result, "TPU802")["large"]["cost"]["allowed_bytes"] == 16 * 2**20
    assert result.status == 1


def test_a_slice_gives_one_devices_matmuls_and_collectives(project):
    project.model(
        """
        from jax.sharding import NamedSharding, PartitionSpec as P
        mesh = jax.make_mesh((2, 4), ("data", "model"))

        def explicit(x, w):
            x, w = (jax.device_put(a, NamedSharding(mesh, s)) for a, s in ((x, P("data")), (w, P(None, "model"))))
            return (x @ w).sum()

        def mapped(x, w):
            return jax.lax.psum(x @ w, "batch")

        def unsharded(params, x):
            return jax.grad(lambda w: jnp.tanh(x @ w).sum())(params)
        """
    )
    calls = ["explicit(f32[256, 128], f32[128, 1024])", "mapped(f32[256, 128], f32[128, 512])"]
    calls += ["unsharded(f32[128, 512], f32[1024, 128])"]
    result = project.targets(*calls, options=["--compile", "--tpu", "v5e-8"])
    explicit, mapped, unsharded = (result.targets[call]["compiler"] for call in calls)
    assert [(row["line"], row["result"]) for row in explicit["matmuls"]] == [(8, "f32[128,256]")]
    for target, line, size in ((mapped, 11, 4 * 256 * 512), (unsharded, 14, 4 * 128 * 512)):
        assert [(row["kind"], row["line"], row["bytes"]) for row in target["collectives"]] == [
            ("all-reduce", line, size)
        ]
    assert result.targets[calls[2]]["argument_bytes"] == 4 * 128 * (512 + 1024 // 8)
