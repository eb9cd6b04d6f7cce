"""The memory of the hosts that drive the chips."""

from tpulint.hardware.chips import Chip

_GIB_FOR_FOUR_CHIPS = {"v4": 407, "v5e": 192, "v5p": 448, "v6e": 720}
"""Of Compute Engine's machine types with four chips, as GKE's cluster autoscaler lists them."""


def host_bytes_of(chip: Chip) -> float | None:
    """One device's part. None where there is no figure."""
    return _GIB_FOR_FOUR_CHIPS[chip.name] * 2**30 / 4 if chip.name in _GIB_FOR_FOUR_CHIPS else None
