"""Model FLOPs utilisation: the share of the slice's peak rate that goes to the FLOPs which the model needs."""

from tpulint.cost.timeline import Timeline
from tpulint.cost.timing.mxu import peak_rate
from tpulint.hardware.chip_file import MEASURED
from tpulint.hardware.chips import Chip, published_chip
from tpulint.ir.workload.flops import is_rematerialised, model_flops


def mfu(timeline: Timeline) -> float:
    """Rematerialised work does not count, nor does work that several devices repeat. Idle devices count against it."""
    program, chip = timeline.program, _at_its_peak(timeline.chip)
    again = {id(op) for call, kernel, _ in timeline.pallas_calls if is_rematerialised(call) for op, _ in kernel.matmuls}
    needed = (use for use in timeline.matmuls if not is_rematerialised(use.op) and id(use.op) not in again)
    seconds = sum(use.shape.flops * use.times / peak_rate(use.op, chip) for use in needed)
    devices = max(chip.devices, program.sharding.devices if program.sharding else 1)
    on_all = model_flops(program.body) * devices
    distinct = min(1, program.workload.model_flops / on_all) if on_all and program.workload.model_flops else 1
    return seconds * distinct / (timeline.seconds or 1)


def _at_its_peak(chip: Chip) -> Chip:
    """A rate that `calibrate` measured is what matmuls reach, and no peak."""
    published = published_chip(chip.name)
    measured = (name for name, source in chip.other_sources if source.startswith(MEASURED) and getattr(published, name))
    return chip.with_figures(**{name: (getattr(published, name), "") for name in measured})
