import pytest
from jax.experimental.pallas import tpu

from tpulint.hardware.chip_file import find_chip
from tpulint.hardware.chips import CHIPS


@pytest.mark.parametrize("version", tpu.ChipVersion, ids=lambda version: version.value)
def test_the_figures_are_those_of_jaxs_table(version):
    (chip,) = (chip for chip in CHIPS if chip.jax_name == version.value)
    core = tpu.get_tpu_info_for_chip(version, chip.cores)
    assert (chip.mxu_width, chip.sublanes) == (core.mxu_column_size, core.num_sublanes)
    assert chip.sparse_cores == (core.sparse_core.num_cores if core.sparse_core else 0)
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


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
def test_a_program_can_use_nearly_all_of_the_hbm(chip):
    # JAX's table rounds v2's 8 GiB down to 8 GB.
    assert 0.95 < chip.usable_hbm_bytes / chip.hbm_bytes < 1.01


def test_figures_taken_from_another_chip_say_so():
    assert (find_chip("v7x").host_rate, find_chip("v7x").source_of("host_rate")) == (32e9, "assumed from v6e")
    assert (find_chip("v8t").ici_rate, find_chip("v5e").ici_rate) == (None, 45e9)


def test_v1_alone_holds_its_weights_and_shows_the_papers_ridge(project):
    assert [chip.name for chip in CHIPS if chip.holds_weights] == ["v1"]
    assert "1,350 multiply-adds a weight byte" in project.run("chips", "v1").out
