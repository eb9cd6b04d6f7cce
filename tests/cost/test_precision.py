import json
from pathlib import Path

import jax.numpy as jnp
import pytest

from tpulint.cost.lowering.precision import mxu_passes, vector_factor
from tpulint.ir.program import Op, Tensor
from tpulint.worker.tracing.flatten import short_dtype

RECORDING = Path(__file__).parents[2] / "benchmarks/compiler/recorded/precision.jsonl"
ROWS = [row for row in map(json.loads, RECORDING.read_text().splitlines()) if "cycles" in row]


def rows(chip, kind):
    return [row for row in ROWS if (row["chip"], row["kind"]) == (chip, kind)]


def short(name):
    return short_dtype(jnp.dtype(name))


@pytest.mark.parametrize("chip", ["v5e", "v6e"])
def test_passes_follow_the_compilers_cycles(chip):
    cycles_per_pass = []
    for row in rows(chip, "matmul"):
        operands = tuple(Tensor(0, (2048, 2048), short(name), 0) for name in row["dtypes"])
        passes = mxu_passes(Op("dot_general", operands, (), {"precision": (row["precision"],) * 2}))
        # At this size, one pass on v6e waits for memory.
        if row["dtypes"][0] != "int8" and (chip == "v5e" or passes > 1):
            cycles_per_pass.append(row["cycles"] / passes)
    assert len(cycles_per_pass) >= 8
    assert max(cycles_per_pass) / min(cycles_per_pass) < 1.15


def test_vector_factors_follow_the_compilers_cycles():
    cycles = {short(row["dtypes"][0]): row["cycles"] for row in rows("v5e", "elementwise")}
    for dtype in ("f32", "i32", "c64", "i64", "f64", "c128"):
        assert vector_factor(dtype) == pytest.approx(cycles[dtype] / cycles["f32"], rel=0.05)
