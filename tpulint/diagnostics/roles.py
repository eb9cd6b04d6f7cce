"""Tells what a call is for by what it does, since a name proves nothing."""

from tpulint.diagnostics.findings import CallRole
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Op, Program
from tpulint.ir.traversal import every_op

_LARGEST_SEED_BYTES = 4096
"""Keys, counters and hyperparameters are no larger."""
_MOST_DRAWN = 4
_NEVER_IN_INIT = ("matmul", "gather", "scatter", "sort", "pallas")


def role_of(program: Program, calls: int | None, *, beside_training: bool = False) -> CallRole:
    """`calls` is how often a run made it."""
    ops = list(every_op(program.body))
    if any(map(is_backward, ops)):
        return "training"
    if _creates_state(program, ops) and (calls == 1 or (calls is None and len(program.body.outputs) > 1)):
        return "init"
    is_fed_back = any(argument.fed_back for argument in program.arguments.values())
    return "evaluation" if beside_training and not is_fed_back else "inference"


def _creates_state(program: Program, ops: list[Op]) -> bool:
    """It fills new arrays, as for weights or an optimizer's moments, and at most copies or casts its arguments."""
    body = program.body
    made = sum(tensor.data_bytes for tensor in set(body.outputs).difference(body.inputs))
    data = {tensor.id for tensor in (*body.inputs, *program.constants) if tensor.data_bytes > _LARGEST_SEED_BYTES}
    readers = (op for op in body.ops if not data.isdisjoint(tensor.id for tensor in op.inputs))
    kept = sum(tensor.size for tensor in body.outputs)
    return (
        made > _LARGEST_SEED_BYTES
        # A simulation draws far more than it keeps.
        and all(tensor.size <= _MOST_DRAWN * kept for op in ops if kind_of(op) == "random" for tensor in op.outputs)
        and any(kind_of(op) in ("random", "broadcast") for op in ops)
        and all(kind_of(op) == "marker" or op.primitive == "convert_element_type" for op in readers)
        and not any(kind_of(op) in _NEVER_IN_INIT and not op.params.get("inside_linalg") for op in ops)
    )
