"""Prices the single op that a microbenchmark timed, as the cost model would in a user's program."""

from tpulint.cost.timeline import Timeline
from tpulint.hardware.calibration.measurements import Measurement, Probe
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.program import Block, MeshAxis, Op, Program, Tensor

_OPERANDS = {"bf16_flops": ("bf16", 16), "int8_flops": ("i8", 8), "fp8_flops": ("f8e4m3fn", 8)}


def estimated_seconds(measurement: Measurement, chip: Chip) -> float:
    probe = measurement.probe
    assert probe
    if probe.primitive == "device_put":
        return probe.sizes[0] / chip.host_rate
    op = _matmul(probe, *_OPERANDS[measurement.figure]) if probe.primitive == "dot_general" else _movement(probe)
    return Timeline(Program(Block(op.inputs, (op,), op.outputs)), chip).seconds


def _matmul(probe: Probe, dtype: str, bits: int) -> Op:
    m, k, n = probe.sizes
    operands = Tensor(0, (m, k), dtype, bits), Tensor(1, (k, n), dtype, bits)
    params = {"dimension_numbers": (((1,), (0,)), ((), ()))}
    return Op("dot_general", operands, (Tensor(2, (m, n), "bf16", 16),), params)


def _movement(probe: Probe) -> Op:
    def array(number: int, ways: int = 1) -> Tensor:
        return Tensor(number, (max(1, probe.sizes[0] // (2 * LANES * ways)), LANES), "bf16", 16)

    name = probe.primitive
    inputs = (array(0), array(1)) if name == "add" else (array(0, probe.group if name == "all_gather" else 1),)
    result = array(2, probe.group if name == "reduce_scatter" else 1)
    params = {"mesh_axes": (MeshAxis("group", probe.group),)} if probe.group > 1 else {}
    return Op(name, inputs, (result,), params)
