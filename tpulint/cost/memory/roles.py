"""Tells weights, optimizer state, gradients and activations apart, by how a call uses them."""

from collections.abc import Callable, Iterable
from typing import Literal

from tpulint.cost.memory.liveness import LiveArray
from tpulint.ir.control_flow import passed_in, passed_out
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Block, Op, Program, Tensor
from tpulint.ir.traversal import every_op

Role = Literal["weights", "optimizer", "gradients", "activations"]
ROLES: tuple[Role, ...] = ("weights", "optimizer", "gradients", "activations")
_REARRANGES = ("marker", "reshape", "transpose", "collective", "slice")


def bytes_by_role(program: Program, arrays: Iterable[LiveArray]) -> dict[str, int]:
    roles, sizes = _Roles(program).by_id, dict.fromkeys(map(str, ROLES), 0)
    for array in arrays:
        sizes[roles.get(array.tensor.id, "activations")] += array.bytes
    return sizes


class _Roles:
    def __init__(self, program: Program) -> None:
        body = program.body
        self._trains = any(map(is_backward, every_op(body)))
        self._feeds_model = _upstream(body, lambda op: op.inputs * _is_differentiated(op))
        self._feeds_matmul = _upstream(body, lambda op: op.inputs * (is_backward(op) and _multiplies(op)))
        self._stationary = _upstream(body, _stationary_operands, _only_rearranges)
        self._result_shapes = {tensor.shape for tensor in body.outputs}
        self.by_id: dict[int, Role] = {tensor.id: self._of_argument(tensor, program) for tensor in body.inputs}
        self.by_id.update((tensor.id, "weights") for tensor in program.constants)
        self._weight_sizes = {tensor.size for tensor in body.inputs if self.by_id[tensor.id] == "weights"}
        self._follow(body)

    def _of_argument(self, tensor: Tensor, program: Program) -> Role:
        argument = program.arguments.get(tensor.id)
        is_replaced = self._trains and tensor.shape in self._result_shapes
        if tensor.id in program.workload.parameter_ids:
            return "weights"
        if is_replaced and tensor.id not in self._feeds_model:
            return "optimizer"
        if not argument or argument.is_weight:
            return "weights"
        is_likely = tensor.id in self._stationary or (is_replaced and tensor.dtype.startswith(("f", "bf")))
        return "weights" if is_likely and not (program.knows_weights or program.workload.parameters) else "activations"

    def _follow(self, block: Block) -> None:
        for op in block.ops:
            for body in _bodies(op):
                self._hand_over(passed_in(op, body))
                self._follow(body)
                self._hand_over(passed_out(op, body))
            for tensor in () if _bodies(op) else op.outputs:
                self._set(tensor, self._of_result(op, tensor))

    def _hand_over(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        for source, target in pairs:
            self._set(target, self.by_id.get(source.id, "activations"))

    def _set(self, tensor: Tensor, role: Role) -> None:
        self.by_id[tensor.id] = role
        if role == "weights":
            # A gradient is as large as its weight in some form: a shard, one layer of a stack, or gathered.
            self._weight_sizes.add(tensor.size)

    def _of_result(self, op: Op, tensor: Tensor) -> Role:
        sources = op.inputs
        if op.primitive == "optimization_barrier":
            sources = (op.inputs[op.outputs.index(tensor)],)
        read = {self.by_id.get(each.id, "activations") for each in sources if each.size > 1}
        if read == {"weights"} and not _multiplies(op):
            return "weights"
        if not _is_differentiated(op) and read & {"gradients", "optimizer"}:
            return min(read, key=ROLES.index)
        # An accumulator starts as zeros, which read nothing.
        may_be_gradient = is_backward(op) or (self._trains and not read and not _is_differentiated(op))
        if may_be_gradient and tensor.size in self._weight_sizes and tensor.id not in self._feeds_matmul:
            return "gradients"
        return "activations"


def _bodies(op: Op) -> tuple[Block, ...]:
    """A scatter's or a reduction's only says how to combine two numbers."""
    return op.bodies if kind_of(op) == "control" else ()


def _is_differentiated(op: Op) -> bool:
    return "jvp(" in op.module or is_backward(op)


def _multiplies(op: Op) -> bool:
    return kind_of(op) in ("matmul", "pallas")


def _only_rearranges(op: Op) -> bool:
    return kind_of(op) in _REARRANGES or op.primitive == "convert_element_type"


def _stationary_operands(op: Op) -> tuple[Tensor, ...]:
    """Where nothing names the weights, they are what stands on the right of a matmul with no batch."""
    if op.primitive == "dot_general":
        return () if op.params["dimension_numbers"][1][0] else op.inputs[1:]
    return op.inputs[1:2] * (kind_of(op) == "matmul")


def _upstream(
    block: Block, sought: Callable[[Op], Iterable[Tensor]], passes: Callable[[Op], bool] = lambda op: True
) -> set[int]:
    """The ids of the sought operands, and of all that they are computed from."""
    ids: set[int] = set()

    def walk(block: Block) -> None:
        for op in reversed(block.ops):
            for body in _bodies(op):
                ids.update(inner.id for inner, outer in passed_out(op, body) if outer.id in ids)
                walk(body)
                ids.update(outer.id for outer, inner in passed_in(op, body) if inner.id in ids)
            if not _bodies(op):
                ids.update(tensor.id for tensor in sought(op))
                if passes(op) and any(tensor.id in ids for tensor in op.outputs):
                    ids.update(tensor.id for tensor in op.inputs)

    walk(block)
    return ids
