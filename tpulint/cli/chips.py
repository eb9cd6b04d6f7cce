"""Shows the hardware figures in use, for one JAX device, with their sources."""

import argparse
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

from tpulint.base.paths import display_path
from tpulint.base.text import printable
from tpulint.base.units import plural
from tpulint.cli import CLEAN
from tpulint.hardware.chip_file import FIGURES, MEASURED, find_chip
from tpulint.hardware.chips import CHIPS, DEFAULT_CHIP, Chip, published_chip
from tpulint.hardware.names import in_words
from tpulint.hardware.prices import LIST_PRICES, LIST_SOURCE

_LABELS = {
    "mxu_width": ("MXU width", 1),
    "cores": ("Cores", 1),
    "bf16_flops": ("bf16 TFLOP/s", 1e12),
    "int8_flops": ("int8 TOP/s", 1e12),
    "fp8_flops": ("fp8 TFLOP/s", 1e12),
    "vector_rate": ("Vector TOP/s", 1e12),
    "hbm_bytes": ("HBM GB", 1e9),
    "usable_hbm_bytes": ("Usable HBM GiB", 2**30),
    "hbm_rate": ("HBM GB/s", 1e9),
    "host_rate": ("Host GB/s", 1e9),
    "ici_rate": ("ICI GB/s a link", 1e9),
    "dcn_rate": ("DCN GB/s", 1e9),
    "vmem_bytes": ("VMEM MiB a core", 2**20),
    "sublanes": ("Sublanes", 1),
    "sparse_cores": ("SparseCores", 1),
    "holds_weights": ("Holds weights", 1),
}
_REACHED = {"bf16_flops": "the MXU's rate", "hbm_rate": "HBM's", "ici_rate": "ICI's"}
_OVERVIEW = ("mxu_width", "cores", "bf16_flops", "int8_flops", "fp8_flops", "hbm_bytes", "hbm_rate", "vmem_bytes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a chip, slice or machine type, or a chip file")


def run(options: argparse.Namespace) -> int:
    console = plain_console()
    (_show_one(find_chip(options.name), console) if options.name else _show_all(console))
    return CLEAN


def plain_console(*, stderr: bool = False) -> Console:
    console = Console(markup=False, emoji=False, highlight=False, stderr=stderr)
    console.width = console.width if console.is_terminal else 200
    return console


def _label(figure: str) -> tuple[str, float]:
    return _LABELS.get(figure, (figure, 1))


def _value(chip: Chip, figure: str) -> str:
    value = getattr(chip, figure)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value / _label(figure)[1]:.5g}"


def figure_table(chip: Chip, figures: Iterable[str], *, beside_base: bool) -> Table:
    base = published_chip(chip.name)
    table = Table("Figure", "Value", *["Published"] * beside_base, box=None, pad_edge=False)
    table.add_column("Source", overflow="fold")
    for figure in figures:
        source = chip.source_of(figure)
        kept = beside_base and source == base.source_of(figure)
        source = f"published: {source}" if kept and not source.startswith(("assumed", "no source")) else source
        values = [_value(chip, figure), *[_value(base, figure)] * beside_base]
        table.add_row(
            _label(figure)[0], *values, printable(source), style="green" if source.startswith(MEASURED) else None
        )
    return table


def _show_one(chip: Chip, console: Console) -> None:
    aliases = f" ({', '.join(chip.aliases)})" if chip.aliases else ""
    file = f", from the chip file {display_path(chip.file)}" if chip.file else ""
    console.print(printable(f"TPU {chip.name}{aliases}, one JAX device{file}"), style="bold", soft_wrap=True)
    table = figure_table(chip, dict.fromkeys([*_LABELS, *FIGURES]), beside_base=bool(chip.file))
    ridge = "the bf16 rate over the HBM rate"
    if chip.holds_weights:
        ridge += f": {float(f'{chip.ridge / 2:.3g}'):,g} multiply-adds a weight byte"
    published = [f"{published_chip(chip.name).ridge:.0f}"] * bool(chip.file)
    table.add_row("Ridge FLOP/B", f"{chip.ridge:.0f}", *published, ridge)
    if listed := LIST_PRICES.get(chip.name):
        table.add_row("Dollars a chip-hour", *[f"{listed:.2f}"] * (1 + bool(chip.file)), LIST_SOURCE)
    console.print(table)
    if chip.slice:
        console.print(
            f"{chip.slice} has {plural(chip.devices, 'JAX device')}, wired as {in_words(chip.topology)} chips."
        )
    if reached := [f"{chip.share(f):.0%} of {name}" for f, name in _REACHED.items() if chip.share(f) < 1]:
        console.print(f"Estimates use what programs reach on TPUs: {', '.join(reached)}.")
    if chip.caveat:
        console.print(printable(chip.caveat))


def _show_all(console: Console) -> None:
    table = Table("Chip", *(_label(figure)[0].replace(" ", "\n", 1) for figure in _OVERVIEW), box=None, pad_edge=False)
    for chip in CHIPS:
        table.add_row(chip.name, *(_value(chip, figure) for figure in _OVERVIEW))
    console.print(table)
    console.print(f"\nFigures are for one JAX device. The default chip is {DEFAULT_CHIP}.")
    console.print("`tpulint chips NAME` shows more figures, each with its source.")
    for source in dict.fromkeys(chip.source for chip in CHIPS):
        names = [chip.name for chip in CHIPS if chip.source == source]
        console.print(f"Source for {names[0] if len(names) == 1 else f'{names[0]} to {names[-1]}'}: {source}")
    for caveat in dict.fromkeys(chip.caveat for chip in CHIPS if chip.caveat):
        console.print(f"{', '.join(chip.name for chip in CHIPS if chip.caveat == caveat)}: {caveat}")
