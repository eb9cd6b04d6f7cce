"""The shape in which the MXU runs a matmul or a convolution. `docs/cost-model.md` has the evidence."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tpulint.cost.chips import LANES, Chip
from tpulint.cost.layout import round_up
from tpulint.cost.precision import mxu_passes
from tpulint.graph import Op, Tensor

Role = Literal["m", "k", "n"]
ROLES: tuple[Role, ...] = ("m", "k", "n")


class Matmul(NamedTuple):
    """`batch` products of [m, k] and [k, n].

    A convolution is one product for each output position, of [images, input channels] and [input channels,
    output channels], summed over the `taps` of its window.
    """

    m: int
    k: int
    n: int
    batch: float = 1
    convolution: bool = False
    taps: float = 1
    groups: int = 1
    """`k` is the input channels of one group, and `n` the output channels of all."""

    @property
    def flops(self) -> int:
        return round(2 * self.batch * self.taps * self.m * self.k * self.n)

    @property
    def on_mxu(self) -> bool:
        """The compiler gives depthwise convolutions, outer products and inner products to the vector unit."""
        if self.convolution:
            return self.flops > 0 and not (self.groups > 1 and self.k == 1)
        return self.flops > 0 and self.k > 1 and (self.m > 1 or self.n > 1)

    def size(self, role: Role) -> int:
        return {"m": self.m, "k": self.k, "n": self.n}[role]

    def resized(self, roles: Iterable[Role], size: int) -> "Matmul":
        m, k, n = (size if role in roles else self.size(role) for role in ROLES)
        return self._replace(m=m, k=k, n=n)


class Padded(NamedTuple):
    m: float
    k: float
    n: float

    def size(self, role: Role) -> float:
        return self[ROLES.index(role)]


def matmul_of(op: Op) -> Matmul:
    return _convolution(op) if op.primitive == "conv_general_dilated" else _dot(op)


def _length(tensor: Tensor, axes: Iterable[int]) -> int:
    return math.prod(tensor.shape[axis] for axis in axes)


def free_axes(tensor: Tensor, *taken: Iterable[int]) -> list[int]:
    used = {axis for axes in taken for axis in axes}
    return [axis for axis in range(len(tensor.shape)) if axis not in used]


def _dot(op: Op) -> Matmul:
    lhs, rhs = op.inputs[:2]
    (lhs_contracted, rhs_contracted), (lhs_batch, rhs_batch) = op.params["dimension_numbers"]
    # In a ragged dot each row meets one group's weights, so the group axis adds no work.
    columns = free_axes(rhs, rhs_contracted, rhs_batch, op.params.get("group_dimensions", ()))
    return Matmul(
        m=_length(lhs, free_axes(lhs, lhs_contracted, lhs_batch)),
        k=_length(lhs, lhs_contracted),
        n=_length(rhs, columns),
        batch=_length(lhs, lhs_batch),
    )


def _convolution(op: Op) -> Matmul:
    (_, kernel), (out,) = op.inputs, op.outputs
    _, kernel_axes, out_axes = op.params["dimension_numbers"]
    # A transposed convolution spreads its input out with zeros, which the compiler skips.
    taps = _length(kernel, kernel_axes[2:]) / math.prod(op.params["lhs_dilation"])
    images, inputs, outputs = out.shape[out_axes[0]], kernel.shape[kernel_axes[1]], out.shape[out_axes[1]]
    positions = _length(out, out_axes[2:])
    if op.params["batch_group_count"] > 1:
        # The weight gradient of a grouped convolution: the same work as its forward pass, with the axes renamed.
        return Matmul(inputs, images, outputs, taps, True, positions, op.params["batch_group_count"])
    return Matmul(images, inputs, outputs, positions, True, taps, op.params["feature_group_count"])


def role_axes(op: Op) -> tuple[tuple[int, Sequence[int]], ...]:
    """For M, K and N: an operand, and its axes that make up that size."""
    if op.primitive == "conv_general_dilated":
        image, kernel, _ = op.params["dimension_numbers"]
        batch, inputs = (0, image[:1]), (0, image[1:2])
        return *((inputs, batch) if op.params["batch_group_count"] > 1 else (batch, inputs)), (1, kernel[:1])
    contracted, batched = op.params["dimension_numbers"]
    columns = free_axes(op.inputs[1], contracted[1], batched[1], op.params.get("group_dimensions", ()))
    return (0, free_axes(op.inputs[0], contracted[0], batched[0])), (0, contracted[0]), (1, columns)


def spread_batch(images: int, chip: Chip) -> int:
    """The compiler fills out a batch of under 8 by cutting each image into 8 strips."""
    return images * chip.sublanes if images < chip.sublanes else images


def padded_shape(matmul: Matmul, chip: Chip) -> Padded:
    """K fills the MXU's width. So does one of M and N, whichever is cheaper; the other only fills the sublanes."""
    if not matmul.on_mxu:
        return Padded(matmul.m, matmul.k, matmul.n)
    width, rows, k = chip.mxu_width, matmul.m, float(round_up(matmul.k, chip.mxu_width))
    if matmul.convolution:
        rows = spread_batch(matmul.m, chip)
        # Narrow groups run side by side as one dense block, and the window's taps share the MXU's rows.
        channels = max(matmul.k, min(LANES, matmul.k * matmul.groups))
        channels = round_up(channels, chip.sublanes) if channels > 4 else channels
        taps = max(1, math.ceil(matmul.taps))
        k = round_up(taps * channels, width) / taps
    if chip.holds_weights:
        return Padded(matmul.m, k, round_up(matmul.n, width))
    m, n = min(
        (round_up(rows, chip.sublanes), round_up(matmul.n, width)),
        (round_up(rows, width), round_up(matmul.n, chip.sublanes)),
        key=math.prod,
    )
    return Padded(m * matmul.m / rows, k, n)


def padded_flops(matmul: Matmul, chip: Chip) -> int:
    return round(2 * matmul.batch * matmul.taps * math.prod(padded_shape(matmul, chip)))


def is_dot_on_vector_unit(op: Op) -> bool:
    """Besides inner and outer products, the compiler keeps there a batch of products with a vector on one side."""
    shape = matmul_of(op)
    return not shape.on_mxu or (shape.batch > 1 and min(shape.m, shape.n) == 1)


def mxu_seconds(op: Op, chip: Chip) -> float:
    matmul = matmul_of(op)
    if not matmul.on_mxu:
        return 0.0
    return padded_flops(matmul, chip) * mxu_passes(op) / peak_rate(op, chip)


def peak_rate(op: Op, chip: Chip) -> float:
    return min(chip.flops_rate(operand.dtype) for operand in op.inputs[:2])


def weight_tiles(matmul: Matmul, chip: Chip) -> int:
    """How often a chip that holds its weights in the MXU must load it."""
    _, k, n = padded_shape(matmul, chip)
    return round((matmul.taps if matmul.convolution else matmul.batch) * k * n / chip.mxu_width**2)


def weight_tile_bytes(op: Op, chip: Chip) -> int:
    return weight_tiles(matmul_of(op), chip) * chip.mxu_width**2 * op.inputs[1].bits // 8
