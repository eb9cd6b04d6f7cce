"""Recognises the sums that losses and variances are made of, through the casts and views between their ops."""

from collections.abc import Iterator
from typing import NamedTuple

from tpulint.cost.numerics.floats import is_narrow
from tpulint.ir.primitives import is_backward, kind_of, primitive_of
from tpulint.ir.program import Op, Program, Tensor
from tpulint.ir.traversal import every_op, makers_in, readers_in


class Source(NamedTuple):
    op: Op | None
    narrow: Tensor | None
    """An array on the way from its result that is in 16 bits, if one is."""


class Statistics:
    def __init__(self, program: Program) -> None:
        self._ops = [op for op in every_op(program.body) if not is_backward(op)]
        flat = program.body._replace(ops=tuple(every_op(program.body)))
        self._readers, self._makers = readers_in(flat), makers_in(flat)

    def log_softmaxes(self) -> Iterator[tuple[Op, Tensor, int]]:
        """Each sum of exponentials whose logarithm is taken in 16 bits, with that result and its classes."""
        for op in (op for op in self._ops if op.primitive == "reduce_sum" and op.outputs[0].size):
            if (inner := self._source(op.inputs[0]).op) and inner.primitive == "exp":
                for result in self._logarithms(op.outputs[0])[:1]:
                    yield op, result, op.inputs[0].size // op.outputs[0].size

    def _logarithms(self, total: Tensor) -> list[Tensor]:
        uses = self._uses(total)
        quotients = [op.outputs[0] for op, _ in uses if op.primitive == "div" and not is_backward(op)]
        logs = [
            op for op, _ in [*uses, *(use for each in quotients for use in self._uses(each))] if op.primitive == "log"
        ]
        # Where only the gradient is returned the logarithm is dead code, and its derivative is left.
        is_softmax = quotients or any(op.primitive in ("integer_pow", "square") for op, _ in uses)
        derivatives = [read for op, read in uses if op.primitive == "div" and not is_softmax]
        derivatives += filter(self._is_only_a_gradient, quotients)
        return list(filter(is_narrow, [*(op.outputs[0] for op in logs), *derivatives * (not logs)]))

    def _is_only_a_gradient(self, softmax: Tensor) -> bool:
        """Newer versions of jax write that derivative as a softmax, which each row's cotangent then scales."""
        uses = self._uses(softmax)
        if [(op.primitive, is_backward(op)) for op, _ in uses] != [("mul", True)]:
            return False
        ((op, read),) = uses
        factor = op.inputs[op.inputs[0] == read]
        while (maker := self._makers.get(factor.id)) and maker.primitive == "convert_element_type":
            factor = maker.inputs[0]
        return bool(maker and maker.primitive == "broadcast_in_dim")

    def _uses(self, tensor: Tensor) -> list[tuple[Op, Tensor]]:
        readers = [op for op in self._readers.get(tensor.id, ()) if op.outputs]
        return [use for op in readers for use in (self._uses(op.outputs[0]) if _only_scales(op) else [(op, tensor)])]

    def one_pass_variances(self) -> Iterator[tuple[Op, Tensor]]:
        """Each `mean(x**2) - mean(x)**2`, with one of those means that was rounded to 16 bits."""
        for op in self._ops:
            if op.primitive == "sub" and (squares := self._sum(op.inputs[0])).op:
                squared = self._source(op.inputs[1])
                if squared.op and _is_square(squared.op) and _is_square(self._source(squares.op.inputs[0]).op):
                    mean = self._sum(squared.op.inputs[0])
                    if mean.op and (narrow := squares.narrow or squared.narrow or mean.narrow):
                        yield op, narrow

    def _sum(self, tensor: Tensor) -> Source:
        source = self._source(tensor)
        return source if source.op and source.op.primitive == "reduce_sum" else Source(None, None)

    def _source(self, tensor: Tensor) -> Source:
        narrow = None
        while True:
            narrow = narrow or (tensor if is_narrow(tensor) else None)
            op = self._makers.get(tensor.id)
            if not op or not op.inputs or not _only_scales(op):
                return Source(op, narrow)
            tensor = op.inputs[0]


def _only_scales(op: Op) -> bool:
    is_view = kind_of(op) in ("marker", "reshape") or op.primitive in (
        "convert_element_type",
        "broadcast_in_dim",
        "abs",
    )
    is_scaled = op.primitive in ("div", "mul") and not op.inputs[1].shape and op.inputs[0] != op.inputs[1]
    return len(op.outputs) == 1 and (is_view or is_scaled or primitive_of(op).collective == "all-reduce")


def _is_square(op: Op | None) -> bool:
    if op and op.primitive == "mul":
        return op.inputs[0] == op.inputs[1]
    return op is not None and (op.primitive == "square" or (op.primitive == "integer_pow" and op.params["y"] == 2))
