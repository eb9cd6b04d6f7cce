import pytest

from tpulint.base.errors import UsageError
from tpulint.hardware.chips import CHIPS, published_chip

# From the lists in GKE's cluster autoscaler.
LABELS = {
    "v3": "tpu-v3-device tpu-v3-slice",
    "v4i": "tpu-v4-lite-device",
    "v4": "tpu-v4-podslice",
    "v5e": "tpu-v5-lite-device tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
    "v7x": "tpu7x",
    "v7": "tpu7",
}
SLICES = {
    "v3-8": "ct3-hightpu-4t ct3p-hightpu-4t tpu-v3-device:2x2",
    "v4i-4": "ct4l-hightpu-4t",
    "v4-8": "ct4p-hightpu-4t v4-2x2x1",
    "v5e-1": "ct5l-hightpu-1t ct5lp-hightpu-1t",
    "v5e-8": "ct5l-hightpu-8t ct5lp-hightpu-8t v5litepod-8 V5LITE_POD-8 v5e:2x4 v5litepod-4x2",
    "v5e-256": "ct5lp-hightpu-4t:16x16 tpu-v5-lite-podslice-16x16",
    "v5p-8": "ct5p-hightpu-4t",
    "v6e-4": "ct6e-standard-4t trillium-2x2",
    "v7x-2": "tpu7x-standard-1t tpu7x-1x1x1",
    "v7x-8": "tpu7x-standard-4t tpu7x-ultranet-4t",
    "v7x-128": "tpu7x-4x4x4",
    "v7-8": "tpu7-standard-4t",
}


def test_every_device_kind_and_label_is_one_device():
    names = {chip.device_kind: chip.name for chip in CHIPS} | {"TPU v5e": "v5e", "TPU v5p": "v5p", "TPU v6e": "v6e"}
    names |= {label: chip for chip, labels in LABELS.items() for label in labels.split()}
    assert {name: published_chip(name) for name in names} == {name: published_chip(to) for name, to in names.items()}


def test_machine_types_and_topologies_are_slices():
    names = {name: slice_name for slice_name, names in SLICES.items() for name in names.split()}
    assert {name: published_chip(name).slice for name in names} == names


def test_another_topology_is_kept():
    chip = published_chip("tpu-v5p-slice:4x4x16")
    assert (chip.slice, chip.devices, chip.topology) == ("v5p-4x4x16", 256, (4, 4, 16))
    assert published_chip(chip.slice) == chip


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("v5", "unknown chip 'v5'"),
        ("ct9-standard-4t", "unknown chip"),
        ("v5e-8-2x4", "unknown chip"),
        ("v5e-2x2x2", "v5e has no topology 2x2x2. That many chips are wired as 2x4"),
        ("v5p-1x2x32", "wired as 4x4x4"),
        ("v6e-3x3", "no slice"),
        ("v6e-0x4", "no slice"),
        ("ct6e-standard-0t", "no slice"),
    ],
)
def test_a_wrong_name_is_explained(name, error):
    with pytest.raises(UsageError, match=error):
        published_chip(name)
