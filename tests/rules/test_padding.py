import jax
import jax.numpy as jnp
import pytest

from tpulint import lint


def matmul(a, b):
    return a @ b


def convolve(stride=1, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lambda x, w: jax.lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


def only(report, code):
    (finding,) = (finding for finding in report.findings if finding.code == code)
    return finding


@pytest.mark.parametrize(
    ("chip", "size", "words"),
    [
        ("v5e", 300, "pads to 384 (not even a multiple of 8)"),
        ("v5e", 200, "pads to 256 (not a multiple of 128)"),
        ("v6e", 384, "pads to 512 (fits 128, but misses this 256-wide MXU)"),
    ],
)
def test_the_message_tells_the_three_misalignments_apart(bf16, chip, size, words):
    finding = only(lint(matmul, bf16(1024, size), bf16(size, 1024), tpu=chip), "TPU101")
    assert words in finding.message


def test_good_sizes_are_priced_over_every_matmul_that_shares_the_size(bf16):
    finding = only(lint(lambda x, a, b: x @ a @ b, bf16(1024, 1024), bf16(1024, 300), bf16(300, 1024)), "TPU101")
    assert finding.cost["padded_shape"] == [1024, 384, 1024]
    assert finding.cost["op_share"] == pytest.approx(84 / 384)
    assert finding.cost["model_share"] == pytest.approx(88 / 688)
    assert finding.help == "256 does 26% less MXU work; 384 is 28% larger for 12% more MXU work"


@pytest.mark.parametrize(
    ("shapes", "why"),
    [
        (((4096, 768), (768, 50257)), "removing the padding saves under 0.1%"),
        (((4096, 768), (768, 1000)), "a note, since this side needs only a multiple of 8"),
        (((1, 4096), (4096, 4096)), "reading the matrix"),
    ],
)
def test_a_cheap_size_is_a_note_that_says_why(bf16, shapes, why):
    finding = only(lint(matmul, *(bf16(*shape) for shape in shapes)), "TPU101")
    assert (finding.severity, why in finding.message) == ("note", True)


def test_the_costliest_cause_comes_first(bf16):
    report = lint(lambda a, b, c, d: (a @ b, c @ d), bf16(512, 200), bf16(200, 512), bf16(512, 130), bf16(130, 512))
    assert [finding.cost["size"] for finding in report.findings] == [130, 200]


def test_batched_and_ragged_matmuls_are_padded_per_product(bf16):
    batched = lint(lambda a, b: jnp.einsum("bmk,bkn->bmn", a, b), bf16(3, 256, 200), bf16(3, 200, 256))
    assert batched.targets[0].padded_matmul_flops == 2 * 3 * 256**3
    ragged = lint(jax.lax.ragged_dot, bf16(1024, 200), bf16(8, 200, 512), jax.ShapeDtypeStruct((8,), "int32"))
    assert ragged.targets[0].matmul_flops == 2 * 1024 * 200 * 512
    assert only(ragged, "TPU101").cost["padded_size"] == 256


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    ("axes", "size", "chip", "severity"),
    [("bthd", 64, "v5e", "note"), ("bhtd", 64, "v5e", "warning"), ("bhtd", 128, "v6e", "note")],
)
def test_a_head_size_warns_only_where_the_compiler_charges_for_it(bf16, axes, size, chip, severity, train):
    queries, keys = axes.replace("t", "q"), axes.replace("t", "k")

    def attend(weights):
        q, k, v = weights
        scores = jnp.einsum(f"{queries},{keys}->bhqk", q, k) / 8
        return jnp.einsum(f"bhqk,{keys}->{queries}", jax.nn.softmax(scores), v)

    operand = bf16(*({"b": 8, "t": 512, "h": 16, "d": size}[axis] for axis in axes))
    finding = only(lint(attend, [operand] * 3, tpu=chip, train=train), "TPU101")
    assert (finding.severity, f"head size of {size}" in finding.message) == (severity, True)


def test_a_width_of_64_outside_attention_is_no_head_size(bf16):
    report = lint(lambda x, a, b: jax.nn.softmax(x @ a) @ b, bf16(4096, 64), bf16(64, 512), bf16(512, 256))
    assert only(report, "TPU101").message.startswith("matmul contracts over 64")


def test_a_wrapper_is_passed_over_for_the_line_that_tells_its_matmuls_apart(bf16):
    def model(x, a, b):
        x = matmul(x, a)
        return matmul(x, b)

    finding = only(lint(model, bf16(512, 512), bf16(512, 200), bf16(200, 512)), "TPU101")
    assert finding.line == model.__code__.co_firstlineno + 2


@pytest.mark.parametrize(
    ("function", "x", "w", "padded"),
    [
        (convolve(), (32, 8, 8, 128), (3, 3, 128, 160), 64 * 32 * 1152 * 256),
        (convolve(), (128, 8, 8, 128), (3, 3, 128, 160), 64 * 128 * 1152 * 160),
        (convolve(), (128, 8, 8, 64), (3, 3, 64, 128), 64 * 128 * 640 * 128),
        (convolve(), (1, 8, 8, 128), (3, 3, 128, 128), 64 * 1152 * 128),
        (convolve(stride=2), (128, 8, 8, 130), (1, 1, 130, 128), 16 * 128 * 256 * 128),
        (convolve(groups=8), (128, 8, 8, 256), (3, 3, 32, 256), 64 * 128 * 1152 * 256),
        (
            lambda x, w: jax.lax.conv_transpose(x, w, (2, 2), "SAME"),
            (8, 8, 8, 128),
            (4, 4, 128, 96),
            256 * 8 * 512 * 128,
        ),
    ],
)
def test_convolutions_pad_as_the_compiler_runs_them(bf16, function, x, w, padded):
    assert lint(function, bf16(*x), bf16(*w)).targets[0].padded_matmul_flops == 2 * padded


def test_depthwise_and_rgb_convolutions_do_not_warn(bf16):
    depthwise = lint(convolve(groups=256), bf16(128, 28, 28, 256), bf16(3, 3, 1, 256), train=True)
    assert depthwise.targets[0].padded_matmul_flops == depthwise.targets[0].matmul_flops
    assert not depthwise.findings
    assert only(lint(convolve(), bf16(128, 32, 32, 3), bf16(3, 3, 3, 128)), "TPU102").severity == "note"


def test_padded_memory_is_reported_only_where_xla_cannot_avoid_it(bf16):
    assert not lint(jnp.tanh, bf16(2**24, 3), select=["TPU103"]).findings
    finding = only(lint(jnp.tanh, bf16(129, 129, 129, 129)), "TPU103")
    assert (finding.severity, finding.cost["padded_bytes"]) == ("warning", 2 * 129 * 129 * 136 * 256)
    beside_more = lint(lambda a, b: (jnp.tanh(a), b @ b), bf16(129, 129, 129, 17), bf16(16384, 16384))
    assert only(beside_more, "TPU103").severity == "note"


def test_a_call_with_no_arguments_is_linted():
    def product():
        return jnp.ones((512, 300)) @ jnp.ones((300, 512))

    cost = only(lint(product), "TPU101").cost
    assert (cost["size"], cost["padded_size"], cost["origin"]["fixed_by"]) == (300, 384, None)
