"""Tells what a call is for by what it does, since a name proves nothing."""

from collections.abc import Iterable

from tpulint.diagnostics.findings import CallRole
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Op, Program, Tensor
from tpulint.ir.traversal import every_op

_LARGEST_SEED_BYTES = 4096
"""Keys, counters and hyperparameters are no larger."""
_LARGEST_KEY_SIZE = 4
_MOST_DRAWN = 4
_NEVER_IN_INIT = ("matmul", "gather", "scatter", "sort", "pallas")


def role_of(program: Program, calls: int | None, *, beside_training: bool = False) -> CallRole:
    """`calls` is how often a run made it."""
    if any(map(is_backward, every_op(program.body))):
        return "training"
    if _creates_state(program) and (calls == 1 or (calls is None and len(program.body.outputs) > 1)):
        return "init"
    # Keras hands every step the weights that the last one returned.
    is_fed_back = not program.is_keras and any(argument.fed_back for argument in program.arguments.values())
    return "evaluation" if beside_training and not is_fed_back else "inference"


def is_model_step(program: Program, calls: int) -> bool:
    """Whether it surely trains or runs a model: it takes gradients, or multiplies arrays that it is given."""
    body = program.body
    if any(map(is_backward, every_op(body))):
        return True
    if calls == 1 and is_set_up(program):
        return False
    given = _derived(body, _given(program))
    # Resizing an image is a matmul too, but with a matrix that the call makes itself.
    return any(
        _multiplies(op) and sum(tensor.id in given for tensor in op.inputs) > (kind_of(op) == "matmul")
        for op in body.ops
    )


def is_set_up(program: Program) -> bool:
    """An init may keep a part of its forward pass, such as a cache, but it returns the weights that it drew for it."""
    body, given = program.body, _given(program)
    drawn = _derived(body, (tensor for op in body.ops if kind_of(op) == "random" for tensor in op.outputs))
    drawn -= _derived(body, given)
    weights = [tensor for tensor in body.outputs if tensor.id in drawn and tensor.data_bytes > _LARGEST_SEED_BYTES]
    weighted = _derived(body, weights)
    applies_them = any(_multiplies(op) and any(tensor.id in weighted for tensor in op.inputs) for op in body.ops)
    return _creates_state(program) or (applies_them and len(weights) >= len(given))


def _given(program: Program) -> list[Tensor]:
    return [tensor for tensor in (*program.body.inputs, *program.constants) if tensor.size > _LARGEST_KEY_SIZE]


def _derived(block: Block, sources: Iterable[Tensor]) -> set[int]:
    """The ids of these, and of all that is computed from them."""
    ids = {tensor.id for tensor in sources}
    for op in block.ops:
        if any(tensor.id in ids for tensor in op.inputs):
            ids.update(tensor.id for tensor in op.outputs)
    return ids


def _multiplies(op: Op) -> bool:
    inner = (each for body in op.bodies for each in every_op(body))
    return any(kind_of(each) in ("matmul", "pallas") and not each.params.get("inside_linalg") for each in (op, *inner))


def _creates_state(program: Program) -> bool:
    """It fills new arrays, as for weights or an optimizer's moments, and at most copies or casts its arguments."""
    body, ops = program.body, list(every_op(program.body))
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
