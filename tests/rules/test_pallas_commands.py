"""Pallas kernels see the chosen TPU, wherever they are traced."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import ragged_paged_attention

from tpulint import lint


def test_a_run_checks_a_kernel_that_is_called_outside_jit(project):
    project.script("""
        from jax.experimental import pallas as pl
        from jax.experimental.pallas import tpu as pltpu
        def square(x, out):
            out[...] = x[...] @ x[...].T @ x[...]
        from jax.experimental.pallas.ops.tpu.megablox.common import tpu_kind
        assert tpu_kind() == jax.devices()[0].device_kind == "TPU v6 lite"
        block = pl.BlockSpec((pltpu.get_tpu_info().mxu_column_size // 64, 128), lambda i: (i, 0))
        pl.pallas_call(square, x, grid=(32,), in_specs=[block], out_specs=block)(x)
    """)
    result = project.observe("--tpu", "v6e", "train.py")
    assert result.alarms == [("TPU801", 12)]
    assert result.findings("TPU801")[0]["cost"]["block"] == [4, 128]
    assert [(name.split()[0], t["op_counts"]["matmul"]) for name, t in result.targets.items()] == [("square", 64)]


def test_lint_shows_pallas_the_chip_and_then_takes_it_away(bf16):
    def kernel(x, out, buffer):
        pltpu.sync_copy(x, buffer)
        buffer[...] = buffer[...] @ buffer[...]
        pltpu.sync_copy(buffer, out)

    def square(x):
        x = x[: (width := pltpu.get_tpu_info().mxu_column_size), :width]
        mesh = (
            pltpu.create_tensorcore_mesh("core")
            if jax.__version_info__ < (0, 11)
            else pltpu.TensorCoreMesh(axis_name="core")
        )
        return pl.kernel(kernel, bf16(width, width), mesh=mesh, scratch_types=[pltpu.VMEM(x.shape, x.dtype)])(x)

    targets = [lint(square, bf16(512, 512), tpu=tpu).targets[0] for tpu in ("v5e", "v6e")]
    assert [(target.matmul_flops, target.assumed) for target in targets] == [(2 * 128**3, ()), (2 * 256**3, ())]
    with pytest.raises(ValueError, match="Unsupported TPU device kind"):
        pltpu.get_tpu_info()


def test_ragged_paged_attention_is_quiet_and_says_what_it_assumes(bf16):
    tables = [jax.ShapeDtypeStruct(shape, jnp.int32) for shape in ((16,), (16, 8), (17,), (1,))]
    report = lint(ragged_paged_attention.ragged_paged_attention, bf16(512, 8, 128), bf16(4096, 16, 2, 128), *tables)
    assert (report.findings, report.targets[0].matmul_flops > 0) == ((), True)
    assert "trip count is unknown" in report.targets[0].assumed[0]
