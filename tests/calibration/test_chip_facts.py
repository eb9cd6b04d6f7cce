"""The facts about a chip that calibration, the network model and the compiler share."""

import pytest
from jax.experimental.pallas import tpu

from tpulint.hardware.chips import CHIPS
from tpulint.hardware.slices import devices_per_chip
from tpulint.hardware.topologies import topology_name


@pytest.mark.parametrize("version", tpu.ChipVersion, ids=lambda version: version.value)
def test_a_chip_has_the_cores_that_jax_gives_it(version):
    (chip,) = (chip for chip in CHIPS if chip.jax_name == version.value)
    assert devices_per_chip(chip.name) * chip.cores == version.num_physical_tensor_cores_per_chip
    assert (chip.cores == 2) == version.supports_megacore


@pytest.mark.parametrize(
    ("chip", "topology", "devices", "name"),
    [
        ("v2", (), 8, "v2:2x2"),
        ("v3", (), 16, "v3:2x4"),
        ("v4", (), 1, "v4:2x2x1"),
        ("v5e", (), 8, "v5e:2x4"),
        ("v5p", (2, 2, 4), 1, "v5:2x2x4"),
        ("v6e", (16, 16), 256, "v6e:16x16"),
        ("v7x", (), 16, "tpu7x:2x2x2"),
    ],
)
def test_a_topology_has_the_name_that_libtpu_knows(chip, topology, devices, name):
    assert topology_name(chip, topology, devices) == name
