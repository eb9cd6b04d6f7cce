"""Print how well the cost model agrees with the results recorded from the TPU compiler.

usage: python benchmarks/accuracy.py
"""

import json
import math
from pathlib import Path

import numpy as np

from tpulint.cost.layout.hbm import hbm_bytes
from tpulint.cost.layout.mxu import padded_flops
from tpulint.cost.layout.tiling import image_tiles
from tpulint.hardware.chip_file import find_chip
from tpulint.ir.matmul import Matmul
from tpulint.ir.program import Tensor

RECORDED = Path(__file__).parent / "compiler" / "recorded"
BITS = {"float32": 32, "int32": 32, "bfloat16": 16, "int8": 8, "bool": 8}
MIB = 2**20


def rows(name):
    return [json.loads(line) for line in (RECORDED / f"{name}.jsonl").read_text().splitlines()]


def exact_layouts():
    """How many recorded arrays get the compiler's size, and how many there are."""
    cases = rows("layouts")
    sizes = [hbm_bytes(Tensor(0, tuple(c["shape"]), "", BITS[c["dtype"]]), find_chip(c["chip"])) for c in cases]
    return sum(size == case["bytes"] for size, case in zip(sizes, cases)), len(cases)


def shape_of(case):
    if "image" not in case:
        return Matmul(case["m"], case["k"], case["n"], case.get("batch", 1))
    positions = math.prod(side * case["upsample"] // case["stride"] for side in case["image"])
    taps = math.prod(side / case["upsample"] for side in case["window"])
    return Matmul(
        case["batch"], case["inputs"] // case["groups"], case["outputs"], positions, True, taps, case["groups"]
    )


def kind_of(case):
    return next((key for key in ("upsample", "groups", "stride") if case.get(key, 1) > 1), "plain")


def cycle_errors(name, chip, *, padded=True):
    """By kind, the median error of cycles = rate * FLOPs + start-up, fitted on the plain cases."""
    cases = [case for case in rows(name) if case["chip"] == chip]
    shapes = [shape_of(case) for case in cases]
    flops = [padded_flops(shape, find_chip(chip)) if padded else shape.flops for shape in shapes]
    terms = np.array([[f / 1e9 / case["cycles"], 1 / case["cycles"]] for f, case in zip(flops, cases)])
    kinds = np.array([kind_of(case) for case in cases])
    fit = np.linalg.lstsq(terms[kinds == "plain"], np.ones(sum(kinds == "plain")), rcond=None)[0]
    errors = abs(terms @ fit - 1)
    return {str(kind): (float(np.median(errors[kinds == kind])), sum(kinds == kind)) for kind in sorted(set(kinds))}


def pinned_layouts(threshold=256 * MIB):
    """TPU103's warnings on narrow convolutions, those with that much in temporaries, and such cases missed."""
    warned = confirmed = missed = 0
    for case in rows("convolutions_narrow"):
        wastes = []
        for channels in (case["inputs"], case["outputs"]):
            tensor = Tensor(0, (case["batch"], *case["image"], channels), "", BITS[case["dtype"]])
            _, size = image_tiles(tensor, (0, -1), find_chip(case["chip"]))
            wastes.append(size - tensor.data_bytes if size >= 1.5 * tensor.data_bytes else 0)
        warns, costs = max(wastes) >= threshold, case["temp_bytes"] >= threshold
        warned, confirmed, missed = warned + warns, confirmed + (warns and costs), missed + (costs and not warns)
    return warned, confirmed, missed


if __name__ == "__main__":
    print("layouts: exact on {} of {}".format(*exact_layouts()))
    for name in ("matmuls", "batched", "convolutions_wide"):
        for chip in ("v5e", "v6e"):
            unpadded = cycle_errors(name, chip, padded=False)
            for kind, (error, count) in cycle_errors(name, chip).items():
                print(f"{name} {chip} {kind} ({count}): {error:.1%}; with no padding {unpadded[kind][0]:.1%}")
    print("pinned layouts: {} warnings, {} confirmed, {} missed".format(*pinned_layouts()))
