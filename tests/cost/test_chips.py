import pytest
from jax.experimental.pallas import tpu

from tpulint.cost.chips import CHIPS, find_chip
from tpulint.errors import UsageError


@pytest.mark.parametrize("version", tpu.ChipVersion, ids=lambda version: version.value)
def test_the_figures_are_those_of_jaxs_table(version):
    (chip,) = (chip for chip in CHIPS if chip.jax_name == version.value)
    core = tpu.get_tpu_info_for_chip(version, chip.cores)
    assert (chip.mxu_width, chip.sublanes) == (core.mxu_column_size, core.num_sublanes)
    assert (chip.hbm_bytes, chip.hbm_rate, chip.bf16_flops) == pytest.approx(
        [chip.cores * n for n in (core.hbm_capacity_bytes, core.mem_bw_bytes_per_second, core.bf16_ops_per_second)],
        rel=0.01,
    )


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("Trillium", "v6e"), ("ironwood", "v7x"), ("tpu7x", "v7x"), ("v5litepod", "v5e"), ("8t", "v8t")],
)
def test_other_names(spelling, name):
    assert find_chip(spelling).name == name


def test_a_slice_is_refused_with_its_chip():
    with pytest.raises(UsageError, match="Use v5e"):
        find_chip("v5litepod-8")
