"""The sharding that a model with none of its own gets on a slice: the batch split, and the weights copied."""

import re

from tpulint.ir.program import MeshAxis, Program, Spec, Split, Tensor

AXIS = "data"
BATCH_NAME = re.compile(r"(?i)(^|[._])(xs?|batch|inputs?|images?|tokens?|ids|obs|data|features?|q|query)($|[._])")
_STATE_NAME = re.compile(r"(?i)state|opt|cache|stats|key|rng|seed|table|embed")


def data_parallel_pins(program: Program, devices: int) -> tuple[dict[int, Spec], Split | None]:
    """One array is named the batch. Labels, masks and caches take their sharding from how they meet it."""
    named = [(tensor, program.arguments.get(tensor.id)) for tensor in program.body.inputs]
    data = [(tensor, a.name) for tensor, a in named if a and not a.is_weight and tensor.shape and tensor.dtype != "key"]
    if not data:
        return {}, None

    def likelihood(each: tuple[Tensor, str]) -> tuple[bool, ...]:
        tensor, name = each
        return bool(BATCH_NAME.search(name)), not _STATE_NAME.search(name), "." not in name, len(tensor.shape) > 1

    batch, _ = max(data, key=likelihood)
    pins: dict[int, Spec] = {t.id: ((),) * len(t.shape) for t, argument in named if not argument or argument.is_weight}
    axis = int(len(batch.shape) > 1 and _is_scanned(batch, program))
    used = max(ways for ways in range(1, devices + 1) if devices % ways == 0 and ways < 2 * max(1, batch.shape[axis]))
    pins[batch.id] = tuple((MeshAxis(AXIS, used),) * (each == axis) for each in range(len(batch.shape)))
    return pins, Split(batch.shape[axis], (MeshAxis(AXIS, used),))


def _is_scanned(batch: Tensor, program: Program) -> bool:
    """Then time comes first, and the batch second."""
    forms = {batch.id}
    for op in program.body.ops:
        if op.primitive == "scan":
            if any(t.id in forms and t.shape != inner.shape for t, inner in zip(op.inputs, op.bodies[0].inputs)):
                return True
        elif op.primitive not in ("transpose", "reshape") and any(tensor.id in forms for tensor in op.inputs):
            forms.update(tensor.id for tensor in op.outputs if tensor.shape[:2] == batch.shape[:2])
    return False
