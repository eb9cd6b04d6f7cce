"""Shows the hardware figures in use, for one JAX device, with their sources."""

import argparse

from rich.console import Console
from rich.table import Table

from tpulint.cli import CLEAN
from tpulint.cost.chips import CHIPS, DEFAULT_CHIP, Chip, find_chip
from tpulint.units import memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a chip, such as v6e or trillium")


def _figures(chip: Chip) -> dict[str, str]:
    def tera(rate: float | None) -> str:
        return f"{rate / 1e12:g}" if rate else "-"

    return {
        "MXU width": str(chip.mxu_width),
        "Cores": str(chip.cores),
        "bf16 TFLOP/s": tera(chip.bf16_flops),
        "int8 TOP/s": tera(chip.int8_flops),
        "fp8 TFLOP/s": tera(chip.fp8_flops),
        "HBM GB": f"{chip.hbm_bytes / 1e9:g}",
        "HBM GB/s": f"{chip.hbm_rate / 1e9:g}",
        "VMEM a core": memory(chip.vmem_bytes),
    }


def run(options: argparse.Namespace) -> int:
    console = Console(markup=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    (_show_one(find_chip(options.name), console) if options.name else _show_all(console))
    return CLEAN


def _show_one(chip: Chip, console: Console) -> None:
    aliases = f" ({', '.join(chip.aliases)})" if chip.aliases else ""
    console.print(f"TPU {chip.name}{aliases}, one JAX device", style="bold")
    table = Table("Figure", "Value", "Source", box=None, pad_edge=False)
    for name, value in (_figures(chip) | {"Sublanes": str(chip.sublanes)}).items():
        table.add_row(name, value, chip.source)
    table.add_row("Ridge FLOP/B", f"{chip.ridge:.0f}", "the bf16 rate over the HBM rate")
    console.print(table)
    if chip.caveat:
        console.print(chip.caveat)


def _show_all(console: Console) -> None:
    table = Table("Chip", *(name.replace(" ", "\n", 1) for name in _figures(CHIPS[0])), box=None, pad_edge=False)
    for chip in CHIPS:
        table.add_row(chip.name, *_figures(chip).values())
    console.print(table)
    console.print(f"\nFigures are for one JAX device. The default chip is {DEFAULT_CHIP}.")
    for source in dict.fromkeys(chip.source for chip in CHIPS):
        console.print(f"Source: {source}")
    for caveat in dict.fromkeys(chip.caveat for chip in CHIPS if chip.caveat):
        console.print(f"{', '.join(chip.name for chip in CHIPS if chip.caveat == caveat)}: {caveat}")
