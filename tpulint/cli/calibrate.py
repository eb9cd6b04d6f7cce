"""Makes a chip file for --tpu from the results of Google's TPU microbenchmarks."""

import argparse
import json
from pathlib import Path

from tpulint.cli import CLEAN
from tpulint.cli.chips import figure_table, plain_console
from tpulint.cost.chip_file import chip_file_text, chip_from, write_chip_file
from tpulint.cost.chips import published_chip
from tpulint.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="the HBM benchmark's detailed.json")
    parser.add_argument("--tpu", required=True, metavar="CHIP", help="the chip that the results are from")
    parser.add_argument("-o", "--output-file", type=Path, default=Path("chip.json"), metavar="FILE")


def _hbm_rates(path: Path) -> list[float]:
    try:
        return [
            float(result["metrics"]["bandwidth_gb_s"]) * 1e9
            for result in json.loads(path.read_bytes())
            if result["metadata"]["benchmark_name"] == "HBMBandwidthBenchmark"
            and result["metadata"]["device_info"]["platform"] == "tpu"
        ]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"cannot read {path} as a detailed.json: {error}") from None


def run(options: argparse.Namespace) -> int:
    rates = [rate for path in options.files for rate in _hbm_rates(path)]
    if not rates:
        raise UsageError("found no result of the HBM benchmark on a TPU")
    measured = {"value": max(rates), "measured": "the HBM benchmark"}
    text = chip_file_text({"base": published_chip(options.tpu).name, "hbm_rate": measured})
    chip = chip_from(json.loads(text))
    write_chip_file(options.output_file, text)
    plain_console().print(figure_table(chip, ["bf16_flops", "hbm_rate", "host_rate", "ici_rate"], beside_base=True))
    return CLEAN
