"""Finds the axes, across a program's arrays, that are one dimension: change one, and all must change."""

from collections import defaultdict
from dataclasses import dataclass, field

from tpulint.ir.control_flow import linked_pairs
from tpulint.ir.matmul import ROLES, Role, matmul_of, role_axes
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Op, Program, Tensor
from tpulint.ir.traversal import every_op
from tpulint.sharding.factors import factors_of

_Axis = tuple[int, int]
"""A tensor's id, and one of its axes."""


@dataclass(eq=False)
class Dimension:
    size: int
    inputs: list[tuple[Tensor, int]] = field(default_factory=list)
    """The call's arguments that have it, each with the axis."""
    makers: list[tuple[Op, int]] = field(default_factory=list)
    """The ops of the forward pass that give it to their result: layers, reshapes, fills and joins."""
    is_contracted: bool = False
    """By a matmul of the forward pass. A size that is not is an output, such as the classes."""
    is_indexed: bool = False
    is_produced: bool = False
    """By a matmul or a lookup of the forward pass."""
    is_hidden: bool = False
    """One layer produces it and a later one contracts over it, so the model chooses it."""


class Dimensions:
    def __init__(self, program: Program, sizes: set[int]) -> None:
        """Only those of these sizes are followed."""
        self._sizes = sizes
        self._parents: dict[_Axis, _Axis] = {}
        self._found: dict[_Axis, Dimension] = {}
        ops = [op for op in every_op(program.body) if any(sizes.intersection(t.shape) for t in op.inputs + op.outputs)]
        for op in ops:
            self._join(op, sizes)
        for tensor in program.body.inputs:
            for axis in _axes(tensor, sizes):
                self._at(tensor, axis).inputs.append((tensor, axis))
        in_loops = {id(inner) for op in program.body.ops for body in op.bodies for inner in every_op(body)}
        forward = [op for op in ops if not is_backward(op)]
        for op in forward:
            self._note(op, sizes)
        # What one trip of a loop produces, the next may contract over.
        for op in (op for op in forward if id(op) in in_loops and kind_of(op) == "matmul"):
            self._note_matmul(op)

    def in_array(self, tensor: Tensor) -> list[Dimension]:
        return [self._at(tensor, axis) for axis in _axes(tensor, self._sizes)]

    def of(self, op: Op, role: Role) -> Dimension | None:
        """None if several axes make up the matmul's size, as a batch and a length do."""
        operand, axes = role_axes(op)[ROLES.index(role)]
        tensor, size = op.inputs[operand], matmul_of(op).size(role)
        own = (axis for axis in axes if tensor.shape[axis] == size and size in self._sizes)
        return next((self._at(tensor, axis) for axis in own), None)

    def _root(self, axis: _Axis) -> _Axis:
        while (parent := self._parents.get(axis, axis)) != axis:
            self._parents[axis] = self._parents.get(parent, parent)
            axis = parent
        return axis

    def _at(self, tensor: Tensor, axis: int) -> Dimension:
        return self._found.setdefault(self._root((tensor.id, axis)), Dimension(tensor.shape[axis]))

    def _join(self, op: Op, sizes: set[int]) -> None:
        alike: dict[object, list[_Axis]] = defaultdict(list)
        for pair, arrays in enumerate(linked_pairs(op)):
            for tensor in arrays:
                for axis in _axes(tensor, sizes):
                    alike[pair, len(tensor.shape) - axis, tensor.shape[axis]].append((tensor.id, axis))
        if factors := None if op.bodies else factors_of(op):
            for tensor, letters in zip(op.inputs + op.outputs, factors.inputs + factors.outputs):
                for axis in _axes(tensor, sizes):
                    if letters[axis : axis + 1] not in ((), ((),)):
                        alike[letters[axis], tensor.shape[axis]].append((tensor.id, axis))
        for first, *others in alike.values():
            for other in others:
                self._parents[self._root(other)] = self._root(first)

    def _note_matmul(self, op: Op) -> None:
        if contracted := self.of(op, "k"):
            contracted.is_contracted = True
            contracted.is_hidden |= contracted.is_produced
        for produced in filter(None, (self.of(op, "m"), self.of(op, "n"))):
            produced.is_produced = True

    def _note(self, op: Op, sizes: set[int]) -> None:
        kind = kind_of(op)
        if kind == "matmul":
            self._note_matmul(op)
        for axis in op.params["collapsed_slice_dims"] if kind == "gather" else ():
            self._at(op.inputs[0], axis).is_indexed = True
        for axis in _axes(op.outputs[0], sizes) if op.outputs and op.frames else ():
            dimension = self._at(op.outputs[0], axis)
            is_new = all(self._at(t, a) is not dimension for t in op.inputs for a in _axes(t, sizes))
            if kind == "matmul":
                is_new = dimension is self.of(op, "n")
            elif kind == "gather":
                is_new = axis in op.params["offset_dims"]
                dimension.is_produced |= is_new
            if is_new:
                dimension.makers.append((op, axis))


def _axes(tensor: Tensor, sizes: set[int]) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size in sizes]
