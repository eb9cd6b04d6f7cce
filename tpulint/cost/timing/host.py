"""The host's work around a call: what it takes to dispatch, and which arguments cross to the device each time."""

from typing import NamedTuple

from tpulint.ir.program import Input, Program, Tensor

DISPATCH_SECONDS = 100e-6
"""For each op or call that is sent to a TPU. The matmul times in JAX's Pallas guide have about this much left over."""
PYTHON_CALL_SECONDS = 1e-6
"""For each Python call in a walk over modules, by `benchmarks/host.py`."""
_MOST_COLOURS = 4


class Feed(NamedTuple):
    """In bytes for each call."""

    likely: int
    """The batch: whatever is known to be no weight and no state."""
    certain: int
    """The part that is plainly the host's: NumPy arrays, and images."""


def host_feed(program: Program) -> Feed:
    knows_weights = program.knows_weights
    likely = certain = 0
    for tensor in program.body.inputs:
        argument = program.arguments.get(tensor.id)
        if argument is None or argument.is_weight or argument.fed_back or tensor.id in program.donated:
            continue
        is_certain = _is_from_host(tensor, argument, knows_weights or program.jitted)
        certain += tensor.data_bytes * is_certain
        likely += tensor.data_bytes * (is_certain or knows_weights)
    return Feed(likely, certain)


def _is_from_host(tensor: Tensor, argument: Input, is_batch: bool) -> bool:
    """Among a bare function's arguments, a NumPy array may only stand for a shape."""
    is_image = len(tensor.shape) >= 4 and (tensor.shape[-1] <= _MOST_COLOURS or tensor.shape[1] == 3)
    return (is_image and tensor.dtype == "u8") or (is_batch and (argument.on_host or is_image))
