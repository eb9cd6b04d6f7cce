"""The hardware figures, each for one JAX device, and where they come from."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tpulint.base.errors import UsageError, suggest
from tpulint.hardware.names import in_words, is_usual, read_name
from tpulint.hardware.slices import counted_per_chip, slice_shape

LANES = 128
JAX_TABLE = "JAX 0.12.1, pallas.tpu.get_tpu_info_for_chip"
_KERNEL_VMEM = 16 * 2**20
_INT4_CHIPS = ("v5e", "v5p", "v6e")
_MOST_DEVICES = 2**16
DEFAULT_CHIP = "v5e"
_DEVICE_KINDS = {"v4i": "TPU v4 lite", "v5e": "TPU v5 lite", "v5p": "TPU v5", "v6e": "TPU v6 lite"}


@dataclass(frozen=True)
class Chip:
    """A chip file can set any of one device's numbers and flags. Rates are per second."""

    name: str
    """With a chip file, that of its base."""
    jax_name: str | None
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
    sparse_cores: int = 0
    holds_weights: bool = False
    """The weights stay in the MXU, so both of their sizes pad to its width."""
    usable_hbm_bytes: float = 0
    """What the compiler lets one program use."""
    host_rate: float = 0
    """From the host to the device."""
    ici_rate: float | None = None
    """One way, on one link."""
    dcn_rate: float = 0
    """One way, to other slices: the device's share of its host's link."""
    vector_rate: float = 0
    """The f32 additions that the vector units make."""
    aliases: tuple[str, ...] = ()
    caveat: str = ""
    source: str = JAX_TABLE
    other_sources: tuple[tuple[str, str], ...] = ()
    """Each figure that is not from `source`, with its own."""
    file: Path | None = None
    """The chip file that this was read from."""
    slice: str | None = None
    """Such as `v5e-256`. The figures stay those of one device."""
    devices: int = 1
    topology: tuple[int, ...] = ()
    """One slice's chips along each axis."""
    slices: int = 1
    """`devices` counts those of them all."""
    shares: tuple[tuple[str, float], ...] = ()
    """For each rate that is a peak, the share of it that programs reach. A chip file's rates are reached in full."""

    @property
    def device_kind(self) -> str:
        """What `jax.Device.device_kind` is on this chip."""
        return _DEVICE_KINDS.get(self.name) or (f"TPU{self.name[1:]}" if self.name[1] in "78" else f"TPU {self.name}")

    @property
    def ridge(self) -> float:
        """The FLOPs per byte at which the MXU, not HBM, becomes the limit."""
        return self.bf16_flops / self.hbm_rate

    @property
    def spare_vmem_bytes(self) -> int:
        """What is left to hold arrays between kernels, once a kernel has its own working space."""
        return max(0, self.vmem_bytes - _KERNEL_VMEM)

    def flops_rate(self, dtype: str) -> float:
        """The peak. Where int8 runs at twice the bf16 rate, int4 runs at four times."""
        rate: float = getattr(self, self.flops_figure(dtype))
        return rate * (2 if dtype in ("i4", "u4") and self.name in _INT4_CHIPS and self.int8_flops else 1)

    def flops_figure(self, dtype: str) -> str:
        if dtype in ("i8", "u8", "i4", "u4") and self.int8_flops:
            return "int8_flops"
        return "fp8_flops" if dtype.startswith(("f8", "f4")) and self.fp8_flops else "bf16_flops"

    def is_peak(self, figure: str) -> bool:
        return figure in dict(self.shares)

    def share(self, figure: str) -> float:
        return dict(self.shares).get(figure, 1.0)

    def reached(self, figure: str) -> float:
        """The rate that a large kernel or collective sustains. 0 if the chip has no such figure."""
        return (getattr(self, figure) or 0.0) * self.share(figure)

    def source_of(self, figure: str) -> str:
        return dict(self.other_sources).get(figure, self.source)

    def with_figures(self, **figures: tuple[Any, str]) -> "Chip":
        """Each figure is a value and its source."""
        sources = dict(self.other_sources) | {name: source for name, (_, source) in figures.items()}
        values = {name: value for name, (value, _) in figures.items()}
        shares = tuple((name, share) for name, share in self.shares if name not in figures)
        return replace(self, other_sources=tuple(sources.items()), shares=shares, **values)


_MIB, _GIB = 2**20, 2**30
_BOOK = "How to Scale Your Model, February 2025"
_PAPER = "Jouppi et al. 2017"
_COMPILER = "the out-of-memory error of libtpu 0.0.53.3"
_HALF = "A JAX device is one of the chip's two cores."
_UNCHECKED = "The padding rules were not checked against the compiler for this chip."
_V5P_RATE = "Google Cloud's documentation gives 2,765 GB/s for HBM."
_V1 = "It has only integer arithmetic, no JAX backend, and DDR3 weight memory in place of HBM."

# fmt: off
_TABLE = (
    #    name  in JAX cores MXU  bf16       int8      fp8        HBM      HBM rate VMEM
    Chip("v1",  None,  1, 256, 92e12,     92e12,    None,      8 * _GIB, 34e9,   24 * _MIB,
         holds_weights=True, caveat=_V1, source=_PAPER,
         other_sources=(("bf16_flops", "assumed from the int8 rate"), ("sublanes", "assumed from v2"),
                        ("vmem_bytes", "assumed"))),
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
_SPARSE_CORES = {"v5p": 4, "v6e": 2, "v7": 2, "v7x": 2, "v8i": 1, "v8t": 2}
_USABLE_GIB = {"v2": 7.48, "v3": 15.48, "v4": 30.75, "v5e": 15.75, "v5p": 95.73, "v6e": 31.24, "v7x": 94.74}
_HOST_RATES = {"v4": 15e9, "v5e": 15e9, "v5p": 15e9, "v6e": 32e9}
_FLOPS_PER_VECTOR_SLOT = {"v2": 32, "v3": 64, "v4": 128, "v5e": 32, "v5p": 32, "v6e": 128, "v7x": 128}
_ICI_RATES = {"v2": 60e9, "v3": 100e9, "v4": 45e9, "v5e": 45e9, "v5p": 90e9, "v6e": 90e9}
_MEASURED_ICI = {"v7x": (90e9, "the all-gathers in AI-Hypercomputer/tpu-recipes, microbenchmarks/ironwood")}
_HOST_DCN_RATE = 25e9
_DEVICES_A_HOST = {"v4": 4, "v5p": 4, "v6e": 4}
"""Other chips have 8. Google's v6e training hosts have 4."""
SHARES = {"mxu": 0.975, "v7x mxu": 0.85, "hbm": 0.87, "ici": 0.85}
"""Of the peak rates, as `benchmarks/measured.py --fit` finds them."""
_HIGHER_HBM_PEAKS = {"v3": 450e9, "v5p": 2800e9}
"""From "How to Scale Your Model". JAX's are about a tenth lower, and the share is of these."""


def nearest_known(name: str) -> str:
    """The chip that lends this one the figures that nobody has published."""
    return "v6e" if name.startswith(("v7", "v8")) else "v4"


def _completed(chip: Chip) -> Chip:
    name = chip.name
    usable = (chip.hbm_bytes, "assumed to be all of the HBM")
    if name in _USABLE_GIB:
        usable = (_USABLE_GIB[name] * _GIB, _COMPILER)
    elif name == "v7":
        usable = (_USABLE_GIB["v7x"] * _GIB, "assumed from v7x")
    nearest = nearest_known(name)
    host = (_HOST_RATES[name], _BOOK) if name in _HOST_RATES else (_HOST_RATES[nearest], f"assumed from {nearest}")
    like = name if name in _FLOPS_PER_VECTOR_SLOT else nearest
    vector = "the compiler's cycles for additions and for a matmul" if like == name else f"assumed from {like}"
    ici = (_ICI_RATES[name], _BOOK) if name in _ICI_RATES else _MEASURED_ICI.get(name, (None, "no source"))
    devices = _DEVICES_A_HOST.get(name, 8)
    completed = chip.with_figures(
        vector_rate=(chip.bf16_flops / _FLOPS_PER_VECTOR_SLOT[like], vector),
        sparse_cores=(_SPARSE_CORES.get(name, 0), chip.source),
        holds_weights=(chip.holds_weights, _PAPER if chip.holds_weights else "tpulint's padding rule"),
        usable_hbm_bytes=usable,
        host_rate=host,
        ici_rate=ici,
        dcn_rate=(_HOST_DCN_RATE / devices, f"{_BOOK}: 25 GB/s for a host, shared by {devices}"),
    )
    return replace(completed, shares=shares_of(chip))


def shares_of(chip: Chip) -> tuple[tuple[str, float], ...]:
    """v1's paper gives times at its peak rates."""
    if chip.holds_weights:
        return ()
    like = "v7x" if chip.name == "v7" else chip.name
    mxu, hbm, ici = (SHARES.get(f"{like} {unit}", SHARES[unit]) for unit in ("mxu", "hbm", "ici"))
    hbm *= _HIGHER_HBM_PEAKS.get(chip.name, chip.hbm_rate) / chip.hbm_rate
    shares = {"bf16_flops": mxu, "int8_flops": mxu, "fp8_flops": mxu, "hbm_rate": hbm}
    return (*shares.items(), ("ici_rate", 1.0 if chip.name in _MEASURED_ICI else ici))


CHIPS = tuple(map(_completed, _TABLE))
_NAMES = {alias: chip for chip in CHIPS for alias in (chip.name, *chip.aliases)}


def is_chip_name(name: str) -> bool:
    return read_name(name).spelling in _NAMES


def published_chip(name: str) -> Chip:
    """Also a slice, or several, as in `4xv5e-256`."""
    count, times, rest = name.strip().lower().partition("x")
    if not (times and count.isdecimal() and rest[:1].isalpha()):
        return _chip_or_slice(name)
    chip, slices = _chip_or_slice(rest), int(count)
    if not chip.slice:
        raise UsageError(f"{name!r} needs the size of each slice, as in {slices}x{chip.name}-8.")
    if not 1 <= slices * chip.devices <= _MOST_DEVICES:
        raise UsageError(f"{name!r} has {slices * chip.devices:,} devices. tpulint takes from 1 to {_MOST_DEVICES:,}.")
    several = replace(chip, slice=f"{slices}x{chip.slice}", devices=slices * chip.devices, slices=slices)
    return several if slices > 1 else chip


def _chip_or_slice(name: str) -> Chip:
    spelling, chips, sides = read_name(name)
    if spelling in _NAMES and chips is None:
        return _NAMES[spelling]
    family, _, count = spelling.rpartition("-")
    if spelling in _NAMES and chips is not None:
        family, count = spelling, str(chips * counted_per_chip(_NAMES[spelling].name))
    if family in _NAMES and count.isdecimal() and (chips is None or family == spelling):
        chip = _NAMES[family]
        devices, topology = slice_shape(chip.name, int(count))
        if sides and not is_usual(chip.name, sides):
            return replace(chip, slice=f"{chip.name}-{in_words(sides)}", devices=devices, topology=sides)
        return replace(chip, slice=f"{chip.name}-{int(count)}", devices=devices, topology=topology)
    known = ", ".join(chip.name for chip in CHIPS)
    raise UsageError(f"unknown chip {name!r}.{suggest(spelling, _NAMES)} The chips are {known}.")
