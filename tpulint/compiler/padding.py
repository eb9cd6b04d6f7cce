"""The arrays in HBM, at the sizes that the compiler's layouts give them."""

from collections.abc import Iterator

from tpulint.compiler.hlo import Instruction, Module
from tpulint.compiler.layouts import Buffer
from tpulint.compiler.origins import Origins
from tpulint.cost.stored_arrays import StoredArray

_NO_NEW_ARRAY = ("bitcast", "tuple", "get-tuple-element", "while", "conditional", "call", "opt-barrier", "constant")
_PINNING = ("conv_general_dilated", "pallas_call")
_LEAST_WASTE = 2**20


def padded_arrays(module: Module, origins: Origins) -> Iterator[StoredArray]:
    """Those with padding to speak of."""
    arguments = set(module.entry)
    for kernel, _ in module.kernels:
        if kernel.opcode in _NO_NEW_ARRAY or kernel.opcode.endswith("-start"):
            continue
        if kernel.opcode == "parameter" and kernel not in arguments:
            continue
        for buffer in kernel.results:
            if buffer.in_hbm and buffer.tensor.size and buffer.bytes - buffer.tensor.data_bytes >= _LEAST_WASTE:
                yield _stored(buffer, kernel, origins)


def _stored(buffer: Buffer, kernel: Instruction, origins: Origins) -> StoredArray:
    # A copy is named after its operand, but takes the layout that its reader wants.
    is_operand = kernel.opcode == "copy"
    ops = list(filter(None, (origins.op_of(kernel), *map(origins.own_op, kernel.users if is_operand else ()))))
    pinning = next((op for op in ops if op.primitive in _PINNING and kernel.opcode != "parameter"), None)
    tile = buffer.tiled_sizes
    if pinning and pinning.primitive != "pallas_call":
        in_axes, _, out_axes = pinning.params["dimension_numbers"]
        image, axes = (pinning.inputs[0], in_axes) if is_operand else (pinning.outputs[0], out_axes)
        tile = image.shape[axes[0]], image.shape[axes[1]]
    op = pinning or next(iter(ops), None)
    return StoredArray(buffer.tensor, buffer.bytes, tile, op, bool(pinning), buffer.layout)
