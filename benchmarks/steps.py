"""Print the cost model's peak memory and traffic for whole programs, over those recorded from the TPU compiler.

usage: python benchmarks/steps.py
"""

import json
import statistics
import sys
from pathlib import Path

import jax

from tpulint.cost.timeline import Timeline
from tpulint.hardware.chip_file import find_chip
from tpulint.worker.tracing.flatten import to_program

sys.path.insert(0, str(Path(__file__).parent / "compiler"))
from programs import HELD_OUT, TUNED

RECORDED = Path(__file__).parent / "compiler" / "recorded" / "programs.jsonl"
FIGURES = ("peak_bytes", "traffic_bytes")


def traced(step):
    closed = jax.make_jaxpr(jax.jit(step.function, donate_argnums=step.donated))(*step.arguments)
    return to_program(closed)


def ratios(programs):
    """By program and figure, the estimate over the compiler's. The compiler gives no traffic for a loop."""
    recorded = {row["name"]: row for row in map(json.loads, RECORDED.read_text().splitlines())}
    found = {}
    for name, (chip, step) in programs.items():
        estimate, row = Timeline(traced(step), find_chip(chip)), recorded[name]
        ours = estimate.memory.peak_bytes, estimate.traffic_bytes
        found[name] = {figure: size / row[figure] for figure, size in zip(FIGURES, ours) if row[figure]}
    return found


def errors(found, figure):
    return sorted(abs(row[figure] - 1) for row in found.values() if figure in row)


if __name__ == "__main__":
    for title, programs in (("tuned", TUNED), ("held out", HELD_OUT)):
        found = ratios(programs)
        for name, row in found.items():
            print(f"  {name:22}", *(f"{figure} {ratio:.2f}" for figure, ratio in row.items()))
        for figure in FIGURES:
            sizes = errors(found, figure)
            median, ninetieth = statistics.median(sizes), sizes[int(0.9 * (len(sizes) - 1))]
            print(f"{title}, {figure} ({len(sizes)}): median {median:.1%}, 90% {ninetieth:.0%}, worst {sizes[-1]:.0%}")
