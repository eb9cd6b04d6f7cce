"""How much of its host's memory a call holds, in `pinned_host` arrays."""

from tpulint.cost.timing.schedule import Schedule
from tpulint.ir.program import Program


def host_peak_bytes(program: Program, schedule: Schedule) -> int:
    """A result takes the place of a donated argument."""
    held = [tensor for tensor in program.body.inputs if tensor.on_host]
    donated = sum(tensor.data_bytes for tensor in held if tensor.id in program.donated)
    results = sum(tensor.data_bytes for tensor in program.body.outputs if tensor.on_host and tensor not in held)
    return sum(tensor.data_bytes for tensor in held) + max(0, results - donated) + _temporary_bytes(schedule)


def _temporary_bytes(schedule: Schedule) -> int:
    """A body's results are its loop's, and count there."""
    last_use = {array: index for index, slot in enumerate(schedule.slots) for array in slot.group.reads}
    live, peak = [], 0
    for index, slot in enumerate(schedule.slots):
        live += [array for array in slot.group.writes if array.tensor.on_host and not array.is_result]
        inner = max(map(_temporary_bytes, slot.bodies), default=0)
        peak = max(peak, inner + sum(array.tensor.data_bytes for array in live))
        live = [array for array in live if last_use.get(array, index) > index]
    return peak
