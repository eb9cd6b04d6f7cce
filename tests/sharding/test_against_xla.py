"""Generated programs, against what XLA's partitioner made of them. `benchmarks/partitioner/score.py` records that."""

import importlib
import json

import pytest
from jax.sharding import AbstractMesh, AxisType


def abstract_mesh(shape, names):
    return AbstractMesh(shape, names, (AxisType.Auto,) * len(names))


@pytest.mark.parametrize("seed", range(12))
def test_a_device_does_the_work_that_xla_gives_it(seed, checkout, monkeypatch):
    folder = checkout / "benchmarks/partitioner"
    monkeypatch.syspath_prepend(folder)
    score = importlib.import_module("score")
    recorded = json.loads((folder / "recorded.jsonl").read_text().splitlines()[seed])
    description, function, arguments = score.generate(recorded["program"], abstract_mesh)
    flops, sent = score.estimate(function, arguments)
    assert flops == pytest.approx(recorded["matmul_flops"], rel=score.FLOPS_TOLERANCE), description
    assert 1 / 2 < sent / sum(recorded["collective_bytes"].values()) < 2, description
