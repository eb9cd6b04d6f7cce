"""The memory of the optimizer that `--train` leaves out."""

from tpulint.cost.layout.hbm import hbm_bytes
from tpulint.hardware.chips import Chip
from tpulint.ir.program import Program

_MOMENTS = 2


def optimizer_bytes(program: Program, chip: Chip) -> int:
    """As for optax's Adam, whose moments have the shapes, dtypes and shardings of the gradients."""
    outputs = program.body.outputs
    return _MOMENTS * sum(hbm_bytes(tensor, chip) for tensor in outputs[len(outputs) - program.added_gradients :])
