"""The causes of time that peak rates leave out."""

import importlib
import json

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from tpulint.cost.bottleneck import bottleneck
from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.uncertainty import likely_range
from tpulint.hardware.chip_file import find_chip
from tpulint.worker.tracing.flatten import Placement, to_program

MIB = 2**20


def array(dtype, *shape):
    return jax.ShapeDtypeStruct(shape, dtype)


def priced(function, *arguments, tpu="v5e"):
    closed = jax.make_jaxpr(function)(*arguments)
    return Timeline(to_program(closed, placement=Placement(values=arguments)), find_chip(tpu))


MEASURED = """matmul_8192_v5e matmul_512_v7x pallas_4096_small_blocks_v5e copy_32mib_v6e take_rows_v7x attention_1k_v5p
    layer_norm_v7x flash_4k_v6e rms_norm_v6e"""


@pytest.mark.parametrize("name", MEASURED.split())
def test_times_that_were_measured_on_tpus(name, checkout, monkeypatch):
    monkeypatch.syspath_prepend(checkout / "benchmarks" / "hardware")
    cases = importlib.import_module("published_cases")
    case = cases.published_case(next(row for row in cases.rows("timings.jsonl") if row["name"] == name))
    low, high = likely_range(case.timeline())
    assert case.ratio() == pytest.approx(1, abs=0.12)
    assert low < case.seconds - case.dispatch_seconds < high


def test_a_chip_files_rates_are_reached_in_full(tmp_path, bf16):
    file = tmp_path / "chip.json"
    file.write_text(json.dumps({"version": 1, "base": "v6e", "bf16_flops": 700e12, "hbm_rate": 1e12}))
    ((kernel, _),) = priced(jnp.matmul, *[bf16(16384, 16384)] * 2, tpu=file).kernels()
    assert (kernel.mxu_seconds, kernel.memory_seconds) == pytest.approx((2 * 16384**3 / 700e12, 6 * 16384**2 / 1e12))
    assert find_chip(file).reached("int8_flops") == find_chip("v6e").reached("int8_flops") < 1840e12


@pytest.mark.parametrize(("rows", "passes"), [(1024, 3), (65536, 6)])
def test_an_array_that_stays_in_vmem_is_not_charged_to_hbm(rows, passes, bf16):
    timeline = priced(lambda x, y: jnp.cumsum(x * y, 0) + 1, *[bf16(rows, 1024)] * 2)
    assert sum(kernel.hbm_bytes for kernel, _ in timeline.kernels()) == (passes + (rows > 1024)) * 2 * rows * 1024


def test_weights_are_fetched_while_hbm_is_idle(bf16):
    def step(x, w):
        return x @ x, x[:8] @ w

    hidden = {
        tpu: [
            kernel.hidden_seconds for kernel, _ in priced(step, bf16(2048, 2048), bf16(2048, 8192), tpu=tpu).kernels()
        ]
        for tpu in ("v5e", "v4")
    }
    assert hidden["v5e"][0] == 0 and hidden["v5e"][-1] > 0.5 * 32 * MIB / 820e9
    assert not any(hidden["v4"]), "it has no VMEM to spare"


def test_a_copy_costs_only_if_it_is_a_result(bf16):
    x = bf16(4096, 4096)
    assert priced(jnp.copy, x).traffic_bytes == priced(lambda x: x.copy() + 1, x).traffic_bytes == 64 * MIB


@pytest.mark.jaxes
@pytest.mark.parametrize(("mask", "blocks"), [(splash.FullMask, 16), (splash.CausalMask, 10)])
def test_splash_attention_in_a_loop_skips_the_blocks_that_its_mask_hides(mask, blocks, bf16):
    def layers(q):
        masks = splash.MultiHeadMask([mask((2048, 2048))] * 2)
        attend = splash.make_splash_mha_single_device(masks, block_sizes=splash.BlockSizes(512, 512))
        return lax.scan(lambda q, _: (attend(q, q, q), None), q, length=3)[0]

    timeline = priced(layers, bf16(2, 2048, 128))
    assert (timeline.matmul_flops, timeline.assumed) == (3 * 2 * blocks * 4 * 512**2 * 128, ())


@pytest.mark.jaxes
def test_offloaded_activations_leave_hbm_for_the_hosts_link(bf16):
    def gradient(policy):
        def layer(x, w):
            return jnp.tanh(checkpoint_name(x @ w, "product")), None

        def loss(weights, x):
            return lax.scan(jax.checkpoint(layer, policy=policy), x, weights)[0].sum()

        return priced(jax.grad(loss), bf16(16, 1024, 1024), bf16(65536, 1024))

    offload = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["product"],
        offload_src="device",
        offload_dst="pinned_host",
    )
    kept, offloaded = gradient(jax.checkpoint_policies.save_only_these_names("product")), gradient(offload)
    assert (kept.host_bytes, offloaded.host_bytes) == (0, 2048 * MIB)
    assert kept.memory.peak_bytes - offloaded.memory.peak_bytes == pytest.approx(2048 * MIB, rel=0.15)
    assert bottleneck(offloaded).bound == "host"
    assert offloaded.seconds == pytest.approx(2 * 2048 * MIB / 15e9, rel=0.05)


def test_state_in_pinned_host_memory_takes_no_hbm():
    def update(moment, gradient):
        return jax.device_put(moment, jax.memory.Space.Device) + gradient

    host = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
    moment = jax.ShapeDtypeStruct((4096, 4096), "float32", sharding=host)
    timeline = priced(jax.jit(update, donate_argnums=0, out_shardings=host), moment, array("float32", 4096, 4096))
    assert (timeline.argument_bytes, timeline.host_bytes) == (64 * MIB, 64 * MIB)
    assert timeline.offload_seconds == pytest.approx(2 * 64 * MIB / 15e9, rel=0.01)


@pytest.mark.parametrize(
    "function",
    [
        jnp.fft.fft2,
        jnp.linalg.cholesky,
        jnp.linalg.eigh,
        jnp.linalg.inv,
        jnp.linalg.qr,
        jnp.linalg.svd,
    ],
    ids=lambda function: function.__name__,
)
def test_ffts_and_linear_algebra_are_priced_with_a_wide_range(function):
    small, large, batch = (priced(function, array("float32", n, m, m)) for n, m in ((1, 64), (1, 1024), (8, 1024)))
    assert small.unpriced == () and "not checked" in small.assumed[-1]
    assert 2 * small.seconds < large.seconds < batch.seconds < 20 * large.seconds
    assert likely_range(large)[1] > 2 * large.seconds


def test_a_ref_is_updated_in_place(bf16):
    def write_row(cache, row, at):
        ref = jax.new_ref(cache * 2)
        ref[at] = row
        ref[at + 1] += row
        return jax.ref.freeze(ref)

    timeline = priced(write_row, bf16(64, 1024, 1024), bf16(1024, 1024), array("int32"))
    assert timeline.unpriced == ()
    assert 256 * MIB < timeline.traffic_bytes < 280 * MIB and timeline.memory.peak_bytes < 264 * MIB


def test_narrow_integers_are_faster_only_where_the_chip_has_them():
    def mxu(dtype, tpu):
        operand = array(dtype, 2048, 2048)
        product = priced(lambda a, b: lax.dot(a, b, preferred_element_type="int32"), operand, operand, tpu=tpu)
        return sum(kernel.mxu_seconds for kernel, _ in product.kernels())

    assert (mxu("int8", "v5e") / mxu("int4", "v5e"), mxu("int8", "v4") / mxu("int4", "v4")) == pytest.approx((2, 1))


@pytest.mark.skipif(not hasattr(lax, "scaled_dot"), reason="this jax has no scaled_dot")
def test_a_scaled_dot_is_a_matmul():
    def product(a, b, a_scale, b_scale):
        return lax.scaled_dot(a, b, lhs_scale=a_scale, rhs_scale=b_scale)

    scales = array("float8_e8m0fnu", 1024, 32), array("float8_e8m0fnu", 32, 1024)
    timeline = priced(product, *[array("float8_e4m3fn", 1024, 1024)] * 2, *scales)
    assert (timeline.matmul_flops, timeline.unpriced) == (2 * 1024**3, ())


def test_a_ragged_dot_visits_a_tile_for_each_group_in_it(bf16):
    few, many = (priced(lax.ragged_dot, bf16(8192, 1024), bf16(n, 1024, 1024), array("int32", n)) for n in (1, 17))
    assert few.matmul_flops == many.matmul_flops
    assert next(many.kernels())[0].mxu_seconds == pytest.approx(2 * next(few.kernels())[0].mxu_seconds)
