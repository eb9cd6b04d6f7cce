"""The arrays in HBM, at the sizes that the compiler's layouts give them."""

from collections.abc import Iterator

from tpulint.compiler.hlo import Module
from tpulint.compiler.origins import Origins
from tpulint.cost.memory import StoredArray

_NO_NEW_ARRAY = ("bitcast", "tuple", "get-tuple-element", "while", "conditional", "call", "opt-barrier", "constant")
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
                # A copy is named after its operand, but takes the layout that its reader wants.
                readers = map(origins.own_op, kernel.users if kernel.opcode == "copy" else ())
                ops = [op for op in (origins.op_of(kernel), *readers) if op]
                pinning = next((op for op in ops if op.primitive == "conv_general_dilated"), None)
                if pinning and kernel.opcode != "parameter":
                    side = 0 if kernel.opcode == "copy" else 2
                    image, axes = (
                        (pinning.outputs if side else pinning.inputs)[0],
                        pinning.params["dimension_numbers"][side],
                    )
                    tile = image.shape[axes[0]], image.shape[axes[1]]
                    yield StoredArray(buffer.tensor, buffer.bytes, tile, pinning, True, buffer.layout)
                else:
                    op = ops[0] if ops else None
                    yield StoredArray(buffer.tensor, buffer.bytes, buffer.tiled_sizes, op, False, buffer.layout)
