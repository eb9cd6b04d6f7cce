"""Makes a chip file for --tpu from the results of Google's TPU microbenchmarks."""

import argparse
import json
import os
import shlex
import sys
from pathlib import Path

from tpulint.base.text import printable
from tpulint.cli import CLEAN
from tpulint.cli.chips import figure_table, plain_console
from tpulint.hardware.calibration.results import FORMATS, read_results
from tpulint.hardware.calibration.selection import RATES, calibrate
from tpulint.hardware.chip_file import chip_file_text, chip_from, write_chip_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=f"{FORMATS}; or a folder that holds them")
    add("--tpu", metavar="NAME", help="the base chip, for results that name none that tpulint knows")
    add("-o", "--output-file", default="chip.json", metavar="FILE", help="- for standard output (default: chip.json)")
    add("--use-attention", action="store_true", help="take the attention benchmark's rate as the bf16 rate")


def run(options: argparse.Namespace) -> int:
    calibration = calibrate(read_results(options.files), options.tpu, use_attention=options.use_attention)
    text = chip_file_text(calibration.table())
    chip = chip_from(json.loads(text))
    output = options.output_file
    closing = f"Measured {len(calibration.figures)} of {len(RATES)} rates; the rest stay as published."
    if output == "-":
        sys.stdout.write(text)
    else:
        verb = "Replaced" if os.path.exists(output) else "Wrote"
        write_chip_file(Path(output), text)
        closing += f" {verb} {output}. Use it with --tpu {shlex.quote(output)}"
    console = plain_console(stderr=output == "-")
    console.print(f"TPU {chip.name}, one JAX device", style="bold")
    console.print(figure_table(chip, RATES, beside_base=True))
    console.print()
    for line in [*(f"Left out {reason}." for reason in calibration.reasons()), *calibration.notes]:
        console.print(printable(line), soft_wrap=True)
    console.print(printable(closing), style="bold", soft_wrap=True)
    return CLEAN
