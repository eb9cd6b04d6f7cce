"""The layout of a Pallas kernel's arrays: the last axis in the lanes, and the one before it in the sublanes."""

from tpulint.cost.layout.hbm import bytes_in_tile, hbm_bytes
from tpulint.cost.layout.tiling import Tile, Tiles, long_axes, tiled_bytes
from tpulint.hardware.chips import Chip
from tpulint.ir.pallas import PallasKernel, Window
from tpulint.ir.program import Op, Tensor


def pinned_bytes(tensor: Tensor, chip: Chip) -> int:
    if len(tensor.shape) < 2 or not tensor.data_bytes:
        return hbm_bytes(tensor, chip)
    return bytes_in_tile(tensor, tensor.shape[-1], tensor.shape[-2], chip)


def pinned_tiles(tensor: Tensor, chip: Chip) -> Tiles:
    """In the axes that are longer than 1, as other ops' tiles are, unless an axis of 1 pads the array."""
    axes, rank = long_axes(tensor.shape)[::-1], len(tensor.shape)
    plain = (Tile(*axes[:2]),) if axes and tensor.size else ()
    if rank < 2 or tiled_bytes(tensor, plain, chip) == pinned_bytes(tensor, chip):
        return plain
    return (Tile(rank - 1, rank - 2),)


def pinned_windows(kernel: PallasKernel) -> list[Window]:
    return [window for window in kernel.windows if window.space in ("vmem", "hbm")]


def block_of(window: Window, call: Op) -> Tensor:
    """A kernel holds booleans as 32-bit words."""
    array = window.array(call)
    return array._replace(shape=window.shape, bits=32 if array.dtype == "bool" else array.bits)


def block_bytes(window: Window, call: Op, chip: Chip) -> int:
    block = block_of(window, call)
    return pinned_bytes(block, chip) if len(block.shape) > 1 or window.is_whole else block.data_bytes


def moved_bytes(window: Window, call: Op, chip: Chip) -> int:
    """An operand that stays in HBM moves only by the kernel's own copies."""
    if window.space not in ("vmem", "smem"):
        return 0
    return window.moves * min(block_bytes(window, call, chip), pinned_bytes(window.array(call), chip))
