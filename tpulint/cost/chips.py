"""The hardware figures, each for one JAX device, and where they come from."""

import re
from dataclasses import dataclass

from tpulint.errors import UsageError, suggest

LANES = 128
JAX_TABLE = "JAX 0.12.1, pallas.tpu.get_tpu_info_for_chip"
DEFAULT_CHIP = "v5e"


@dataclass(frozen=True)
class Chip:
    name: str
    jax_name: str
    """The chip's value in JAX's `ChipVersion`."""
    cores: int
    """TensorCores in one JAX device."""
    mxu_width: int
    bf16_flops: float
    int8_flops: float | None
    fp8_flops: float | None
    hbm_bytes: float
    hbm_rate: float
    vmem_bytes: int
    """Of one TensorCore."""
    sublanes: int = 8
    aliases: tuple[str, ...] = ()
    caveat: str = ""
    source: str = JAX_TABLE

    @property
    def ridge(self) -> float:
        """The FLOPs per byte at which the MXU, not HBM, becomes the limit."""
        return self.bf16_flops / self.hbm_rate

    def flops_rate(self, dtype: str) -> float:
        narrow = self.int8_flops if dtype in ("i8", "u8") else self.fp8_flops if dtype.startswith("f8") else None
        return narrow or self.bf16_flops


_MIB = 2**20
_HALF = "A JAX device is one of the chip's two cores."
_UNCHECKED = "The padding rules were not checked against the compiler for this chip."
_V5P_RATE = "Google Cloud's documentation gives 2,765 GB/s for HBM."

# fmt: off
CHIPS = (
    #    name  in JAX cores MXU  bf16       int8      fp8        HBM      HBM rate VMEM
    Chip("v2",  "v2",  1, 128, 23e12,     None,     None,      8e9,     358e9,   16 * _MIB, caveat=_HALF),
    Chip("v3",  "v3",  1, 128, 70e12,     None,     None,      17.2e9,  412.5e9, 16 * _MIB, caveat=_HALF),
    Chip("v4",  "v4",  2, 128, 275e12,    None,     None,      34.4e9,  1230e9,  16 * _MIB),
    Chip("v4i", "v4i", 1, 128, 137e12,    None,     None,      8.59e9,  614e9,   16 * _MIB, caveat=_UNCHECKED),
    Chip("v5e", "v5e", 1, 128, 197e12,    394e12,   None,      17.2e9,  820e9,   128 * _MIB,
         aliases=("v5litepod", "v5lite")),
    Chip("v5p", "v5p", 2, 128, 459e12,    918e12,   None,      103e9,   2460e9,  64 * _MIB, caveat=_V5P_RATE),
    Chip("v6e", "v6e", 1, 256, 920e12,    1840e12,  920e12,    34.4e9,  1640e9,  128 * _MIB, aliases=("trillium",)),
    Chip("v7",  "7",   1, 256, 1155e12,   None,     2300e12,   103e9,   3700e9,  64 * _MIB, caveat=_UNCHECKED),
    Chip("v7x", "7x",  1, 256, 1155e12,   None,     2300e12,   103e9,   3700e9,  64 * _MIB,
         aliases=("ironwood",), caveat=_HALF),
    Chip("v8i", "8i",  1, 256, 550.5e12,  None,     4404e12,   154.5e9, 4300e9,  192 * _MIB, caveat=_UNCHECKED),
    Chip("v8t", "8t",  1, 256, 996.1e12,  996.1e12, 5976.9e12, 231e9,   6400e9,  128 * _MIB,
         sublanes=16, caveat=_UNCHECKED),
)
# fmt: on


def find_chip(name: str) -> Chip:
    names = {alias: chip for chip in CHIPS for alias in (chip.name, *chip.aliases)}
    spelling = re.sub(r"^(tpu[ _-]?)?v?(?=\d)", "v", name.strip().lower())
    if spelling in names:
        return names[spelling]
    family, _, count = spelling.rpartition("-")
    if family in names and count.isdigit():
        raise UsageError(f"{name} is a slice, and tpulint prices one device. Use {names[family].name}.")
    known = ", ".join(chip.name for chip in CHIPS)
    raise UsageError(f"unknown chip {name!r}.{suggest(spelling, names)} The chips are {known}.")
