"""The sizes M, K and N of a matmul or a convolution."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tpulint.ir.primitives import has_trait
from tpulint.ir.program import Op, Tensor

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


def matmul_of(op: Op) -> Matmul:
    return _convolution(op) if has_trait(op, "convolution") else _dot(op)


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
    if has_trait(op, "convolution"):
        image, kernel, _ = op.params["dimension_numbers"]
        batch, inputs = (0, image[:1]), (0, image[1:2])
        return *((inputs, batch) if op.params["batch_group_count"] > 1 else (batch, inputs)), (1, kernel[:1])
    contracted, batched = op.params["dimension_numbers"]
    columns = free_axes(op.inputs[1], contracted[1], batched[1], op.params.get("group_dimensions", ()))
    return (0, free_axes(op.inputs[0], contracted[0], batched[0])), (0, contracted[0]), (1, columns)


def is_dot_on_vector_unit(op: Op) -> bool:
    """Besides inner and outer products, the compiler keeps there a batch of products with a vector on one side."""
    shape = matmul_of(op)
    return not shape.on_mxu or (shape.batch > 1 and min(shape.m, shape.n) == 1)
