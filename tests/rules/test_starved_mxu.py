import jax
import jax.numpy as jnp

from tpulint import lint


def shuffle(x, w):
    x = x @ w
    x = x.reshape(-1, 32, 32, 32).transpose(0, 3, 2, 1).reshape(x.shape)
    return jnp.concatenate([x[:, 1:], x[:, :1]], axis=1)


def starved(*arguments, **options):
    return lint(*arguments, select=["TPU301"], **options).findings


def test_it_counts_the_ops_and_names_the_lines(bf16):
    def looped(x, w):
        return jax.lax.scan(lambda x, _: (shuffle(x, w), None), x, length=5)[0]

    (finding,) = starved(looped, bf16(65536, 1024), bf16(1024, 1024))
    first = shuffle.__code__.co_firstlineno
    assert (finding.severity, finding.line, [r.span.line for r in finding.related]) == (
        "warning",
        first + 2,
        [first + 3],
    )
    assert "5 matmul, 10 reshape, 5 transpose, 5 concatenate, 0 elementwise, 0 reduction, 0 gather" in finding.message
    assert finding.cost["op_bytes"]["transpose"] == 5 * 2 * 65536 * 1024 * 2
    assert not starved(looped, bf16(65536, 1024), bf16(1024, 1024), thresholds={"idle-share": 0.9})


def test_a_bias_and_an_activation_add_no_traffic_beyond_the_bias(bf16):
    arguments = bf16(65536, 128), bf16(128, 1024), bf16(1024)
    bare = lint(lambda x, w, b: x @ w, *arguments)
    fused = lint(lambda x, w, b: jax.nn.gelu(x @ w + b), *arguments)
    assert fused.targets[0].traffic_bytes == bare.targets[0].traffic_bytes + 2048
    assert not fused.findings


def test_splitting_heads_and_transposing_a_weight_are_free(bf16):
    arguments = bf16(8, 1024, 1024), bf16(1024, 1024)
    bare = lint(lambda x, w: x @ w, *arguments)
    viewed = lint(lambda x, w: (x @ w.T).reshape(8, 1024, 16, 64), *arguments)
    assert viewed.targets[0].traffic_bytes == bare.targets[0].traffic_bytes


def test_it_is_a_note_with_no_matmul_or_little_traffic(bf16):
    (elementwise,) = starved(jnp.tanh, bf16(16384, 16384))
    (small,) = starved(shuffle, bf16(256, 1024), bf16(1024, 1024))
    assert (elementwise.severity, "no matmul to hide" in elementwise.message) == ("note", True)
    assert (small.severity, "within idle-traffic-mb (16)" in small.message) == ("note", True)


def test_an_op_that_cannot_be_priced_is_listed_and_draws_no_verdict(bf16):
    report = lint(lambda x: jax.ffi.ffi_call("own_kernel", bf16(256, 256))(x * 2), bf16(256, 256))
    assert (report.targets[0].unpriced, report.findings) == (("ffi_call",), ())
    assert "not priced: ffi_call" in str(report)
