"""Measures the MXU passes that a matmul's `precision` adds."""

from collections.abc import Sequence
from typing import NamedTuple

from tpulint.cost.estimate import Estimate, MatmulUse
from tpulint.cost.mxu import mxu_seconds
from tpulint.cost.precision import precision_passes
from tpulint.cost.what_if import Saving, costliest_lines, saving
from tpulint.graph import Op


class ExtraPasses(NamedTuple):
    lines: list[Op]
    occurrences: int
    passes: int
    """Of the costliest."""
    saving: Saving


def precise_matmuls(estimate: Estimate) -> list[MatmulUse]:
    """Those inside JAX's own linear algebra need their precision, and the user cannot change it."""
    slow = (use for use in estimate.matmuls if use.shape.on_mxu and precision_passes(use.op) > 1)
    return [use for use in slow if not use.op.params["inside_linalg"]]


def extra_passes(estimate: Estimate, uses: Sequence[MatmulUse]) -> ExtraPasses:
    chosen = {use.op.outputs[0].id for use in uses}

    def at_default(op: Op) -> Op:
        if not op.outputs or op.outputs[0].id not in chosen:
            return op
        return op._replace(params={key: value for key, value in op.params.items() if key != "precision"})

    lines = costliest_lines((use.op, mxu_seconds(use.op, estimate.chip) * use.times) for use in uses)
    count = sum(use.times for use in uses)
    return ExtraPasses(lines, count, precision_passes(lines[0]), saving(estimate, {}, at_default))
