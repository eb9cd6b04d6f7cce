"""Model FLOPs utilisation: the share of the slice's peak rate that goes to the FLOPs which the model needs."""

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.mxu import peak_rate
from tpulint.ir.workload.flops import is_rematerialised, model_flops


def mfu(timeline: Timeline) -> float:
    """Rematerialised work does not count, nor does work that several devices repeat. Idle devices count against it."""
    program, chip = timeline.program, timeline.chip
    again = {id(op) for call, kernel, _ in timeline.pallas_calls if is_rematerialised(call) for op, _ in kernel.matmuls}
    needed = (use for use in timeline.matmuls if not is_rematerialised(use.op) and id(use.op) not in again)
    seconds = sum(use.shape.flops * use.times / peak_rate(use.op, chip) for use in needed)
    devices = max(chip.devices, program.sharding.devices if program.sharding else 1)
    on_all = model_flops(program.body) * devices
    distinct = min(1, program.workload.model_flops / on_all) if on_all and program.workload.model_flops else 1
    return seconds * distinct / (timeline.seconds or 1)
