"""The sharding that a model with none of its own gets on a slice: the batch split, and the weights copied."""

import re

from tpulint.graph import MeshAxis, Program, Spec, Tensor

AXIS = "data"
_BATCH_NAME = re.compile(r"(?i)(^|[._])(xs?|batch|inputs?|images?|tokens?|ids|obs|data|features?|q|query)($|[._])")
_STATE_NAME = re.compile(r"(?i)state|opt|cache|stats|key|rng|seed|table|embed")


def data_parallel_pins(program: Program, devices: int) -> dict[int, Spec]:
    """One array is named the batch. Labels, masks and caches take their sharding from how they meet it."""
    named = [(tensor, program.arguments.get(tensor.id)) for tensor in program.body.inputs]
    data = [(tensor, a.name) for tensor, a in named if a and not a.is_weight and tensor.shape and tensor.dtype != "key"]
    if not data:
        return {}

    def likelihood(each: tuple[Tensor, str]) -> tuple[bool, ...]:
        tensor, name = each
        return bool(_BATCH_NAME.search(name)), not _STATE_NAME.search(name), "." not in name, len(tensor.shape) > 1

    batch, _ = max(data, key=likelihood)
    pins: dict[int, Spec] = {t.id: ((),) * len(t.shape) for t, argument in named if not argument or argument.is_weight}
    used = max(count for count in range(1, devices + 1) if devices % count == 0 and count < 2 * max(1, batch.shape[0]))
    pins[batch.id] = ((MeshAxis(AXIS, used),), *[()] * (len(batch.shape) - 1))
    return pins
