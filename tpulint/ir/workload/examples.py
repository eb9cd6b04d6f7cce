"""Counts a call's examples and tokens, by following its batch to the first layer that reads it."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from tpulint.ir.control_flow import is_loop, loop_shape
from tpulint.ir.matmul import free_axes
from tpulint.ir.primitives import has_trait, is_backward, kind_of
from tpulint.ir.program import Block, Op, Program, Tensor
from tpulint.ir.traversal import every_op, readers_in
from tpulint.ir.workload.flops import is_rematerialised, ways
from tpulint.ir.workload.flow import Flow, passed_to
from tpulint.ir.workload.parameters import BATCH, may_be_data

_MOST_CANDIDATES = 16
_LONGEST_PATH = 100
"""Ops between a batch and its first layer. Each takes a few frames of Python's stack."""


class Batch(NamedTuple):
    examples: int
    tokens: int = 0
    table: int = 0
    """The rows of the embedding that the tokens index, which tells them from positions and segments."""
    is_sampled: bool = False
    """It is a piece that an index picks, so each trip of a loop takes another."""
    is_one_row: bool = False
    """It is a vector of ids, which may be as many examples or one sequence."""

    def times(self, count: int) -> "Batch":
        return self._replace(examples=self.examples * count, tokens=self.tokens * count)


class _Form(NamedTuple):
    """The batch on its way."""

    tensor: Tensor
    examples: int
    """Its first axis, until a reshape splits or merges that."""
    is_one_hot: bool = False


def count_examples(program: Program, flow: Flow, parameters: Collection[int]) -> Batch | None:
    """Over all devices, microbatches and steps. None if no argument reaches a layer."""
    named = [(t, program.arguments[t.id]) for t in program.body.inputs if t.id in program.arguments]
    data = [
        (tensor, argument.name)
        for tensor, argument in named
        if tensor.id not in parameters and tensor.shape and tensor.size and tensor.dtype != "key"
        if may_be_data(tensor, program)
    ]
    data.sort(key=lambda each: (not BATCH.search(each[1]), "state" in each[1].lower()))
    walk = _Walk(flow, set(parameters), flow.derived(tensor.id for tensor, _ in data))
    found = [
        (bool(BATCH.search(name)), batch)
        for tensor, name in data[:_MOST_CANDIDATES]
        if (batch := walk.follow(_Form(tensor, tensor.shape[0]), program.body))
    ]
    # A class label is embedded too, so a name counts for more than a table.
    return max(found, key=lambda each: (each[0], each[1].table, each[1].tokens))[1] if found else None


class _Walk:
    def __init__(self, flow: Flow, parameters: set[int], from_data: set[int]) -> None:
        self._flow, self._weights = flow, flow.derived(parameters) - from_data
        self._readers: dict[int, dict[int, list[Op]]] = {}
        self._known: dict[_Form, Batch | None] = {}
        self._depth = 0

    def follow(self, form: _Form, block: Block) -> Batch | None:
        if form not in self._known and self._depth < _LONGEST_PATH:
            self._depth += 1
            self._known[form] = self._through_readers(form, block)
            self._depth -= 1
        return self._known.get(form)

    def _through_readers(self, form: _Form, block: Block) -> Batch | None:
        """Several layers may read one batch, but each piece of it adds its own examples."""
        if id(block) not in self._readers:
            self._readers[id(block)] = readers_in(block)
        whole: list[Batch | None] = []
        pieces: dict[object, Batch | None] = {}
        for op in self._readers[id(block)].get(form.tensor.id, ()):
            # If the loss is not returned, the forward pass of a `checkpoint` runs only inside the backward pass.
            if is_backward(op) and not is_rematerialised(op) and kind_of(op) != "marker":
                continue
            if op.bodies:
                whole += self._inside(op, form)
                # A `shard_map` may only move the batch, as for a prefetch or an augmentation.
                whole += [
                    self.follow(_Form(t, form.examples), block) for t in op.outputs if t.shape == form.tensor.shape
                ]
            elif (batch := self._at_layer(op, form)) or kind_of(op) in ("matmul", "pallas"):
                whole.append(batch or self._past(op, form, block))
            elif _takes_rows(op, form.tensor):
                for place, result in enumerate(op.outputs):
                    key = place, op.params.get("start_indices", ())[:1], op.inputs[1:2]
                    piece = self.follow(_rows(op, form, result), block)
                    pieces[key] = pieces.get(key) or (piece and piece._replace(is_sampled=len(op.inputs) > 1))
            else:
                whole.append(self._past(op, form, block))
        if taken := [piece for piece in pieces.values() if piece]:
            examples = sum(piece.examples for piece in taken)
            if examples > form.examples and not _trains_repeatedly(block):
                # An unrolled recurrence, with time first.
                examples = max(piece.examples for piece in taken)
            whole.append(taken[0]._replace(examples=examples, tokens=sum(piece.tokens for piece in taken)))
        return max(filter(None, whole), key=lambda batch: (batch.table, batch.examples, batch.tokens), default=None)

    def _past(self, op: Op, form: _Form, block: Block) -> Batch | None:
        outputs = op.outputs
        if len(op.inputs) == len(outputs) > 1:
            outputs = (outputs[op.inputs.index(form.tensor)],)
        later = (self.follow(after, block) for result in outputs if (after := _after(op, form, result)))
        return next(filter(None, later), None)

    def _at_layer(self, op: Op, form: _Form) -> Batch | None:
        tensor, kind = form.tensor, kind_of(op)
        if kind == "gather" and op.inputs[0].id in self._weights and op.inputs[1] == tensor:
            return self._tokens(form, math.prod(tensor.shape[:-1]), op.inputs[0].shape[0])
        if kind not in ("matmul", "pallas") or not any(each.id in self._weights for each in op.inputs):
            return None
        if form.is_one_hot:
            return self._tokens(form, math.prod(tensor.shape[:-1]), tensor.shape[-1])
        if kind == "matmul" and not has_trait(op, "convolution") and tensor in op.inputs[:2]:
            contracted = op.params["dimension_numbers"][0][op.inputs.index(tensor)]
            if 0 in contracted and tensor.shape[0] == form.examples:
                # One example, or a column for each.
                return Batch(tensor.shape[1] if len(tensor.shape) == 2 and len(contracted) == 1 else 1)
            if (
                len(tensor.shape) == 2
                and tensor.shape[0] == form.examples
                and self._attends_over(form.examples, by_head=True)
            ):
                return Batch(1)
        return Batch(form.examples)

    def _tokens(self, form: _Form, count: int, table: int) -> Batch:
        if count > form.examples:
            return Batch(form.examples, count, table)
        if any(count in batched for batched, _, _ in self._attention):
            # A step of decoding, with one token for each sequence.
            return Batch(count, count, table)
        if self._attends_over(count, by_head=False):
            return Batch(1, count, table)
        return Batch(form.examples, 0, table, is_one_row=True)

    def _attends_over(self, length: int, *, by_head: bool) -> bool:
        """Whether the model compares each row with every other, as it does within a sequence and not a batch."""
        return length > 1 and any(
            length in rows and length in columns and length not in batched and bool(batched) >= by_head
            for batched, rows, columns in self._attention
        )

    @cached_property
    def _attention(self) -> list[tuple[list[int], list[int], list[int]]]:
        """For each forward matmul of two activations, the sizes of its batch, its rows and its columns."""
        found = []
        for op in (edge.op for edge in self._flow.edges):
            is_dot = op.primitive == "dot_general" and not is_backward(op)
            if is_dot and self._weights.isdisjoint(tensor.id for tensor in op.inputs):
                summed, batched = op.params["dimension_numbers"]
                rows, columns = (
                    [tensor.shape[axis] for axis in free_axes(tensor, *taken)]
                    for tensor, *taken in zip(op.inputs, summed, batched)
                )
                found.append(([op.inputs[0].shape[axis] for axis in batched[0]], rows, columns))
        return found

    def _inside(self, op: Op, form: _Form) -> Iterator[Batch | None]:
        for body in op.bodies:
            for outer, inner in passed_to(op, body):
                if outer == form.tensor and inner.shape:
                    yield self._in_body(op, body, form, inner)

    def _in_body(self, op: Op, body: Block, form: _Form, inner: Tensor) -> Batch | None:
        outer, trips = form.tensor, 1 if op.trips is None else op.trips
        if op.primitive == "shard_map":
            # Only a split of the examples multiplies them. That of a sequence multiplies its tokens.
            axis = next((a for a in range(len(outer.shape)) if outer.shape[a] != inner.shape[a]), None)
            is_of_examples = axis is not None and (inner.shape[axis] == 1 or not axis or outer.shape[0] < form.examples)
            parts = outer.shape[axis] // inner.shape[axis] if axis is not None and is_of_examples else 1
            examples = form.examples // parts if form.examples % parts == 0 else form.examples
            batch = self.follow(form._replace(tensor=inner, examples=examples), body)
            shards = outer.size // inner.size if axis is not None else 1
            if batch and axis is None and batch.is_sampled:
                return batch.times(ways(op))
            return batch and batch._replace(examples=batch.examples * parts, tokens=batch.tokens * shards)
        is_sliced = len(inner.shape) < len(outer.shape)
        batch = self.follow(_peeled(form, inner) if is_sliced else form._replace(tensor=inner), body)
        if not batch or not is_loop(op):
            return batch
        is_new_data = is_sliced or batch.is_sampled
        if _trains(op, body) or (is_new_data and not self._is_recurrent(op, body)):
            return batch.times(trips)
        # A recurrence sees the same examples at each of their positions.
        tokens = batch.tokens or batch.examples * batch.is_one_row
        return batch._replace(tokens=tokens * trips, is_one_row=False) if is_new_data else batch

    def _is_recurrent(self, op: Op, body: Block) -> bool:
        """Whether what one trip leaves enters the next one's layers, which a sum of losses does not."""
        constants, carried = loop_shape(op, body)
        state = {
            tensor.id for tensor in body.inputs[constants:][:carried] if tensor.size > 1 and tensor.dtype[0] in "fb"
        }
        for each in body.ops:
            if any(tensor.id in state for tensor in each.inputs):
                if kind_of(each) in ("matmul", "control"):
                    return True
                state.update(tensor.id for tensor in each.outputs)
        return False


def _trains(loop: Op, body: Block) -> bool:
    """Whether each trip takes gradients of its own."""
    return not is_backward(loop) and any(map(is_backward, every_op(body)))


def _trains_repeatedly(block: Block) -> bool:
    passes = [is_backward(op) for op in every_op(block) if kind_of(op) == "matmul" and "jvp(" in op.module]
    return True in passes and False in passes[passes.index(True) :]


def _takes_rows(op: Op, tensor: Tensor) -> bool:
    if op.inputs[0] != tensor or kind_of(op) not in ("slice", "gather") or op.primitive in ("pad", "rev"):
        return False
    if kind_of(op) == "gather":
        return 0 in op.params.get("start_index_map", ()) and op.params["slice_sizes"][1:] == tensor.shape[1:]
    if op.primitive == "unstack":
        return bool(op.params.get("axis") == 0)
    return op.outputs[0].shape[:1] != tensor.shape[:1]


def _rows(op: Op, form: _Form, result: Tensor) -> _Form:
    if len(result.shape) < len(form.tensor.shape):
        return _peeled(form, result)
    return form._replace(tensor=result, examples=max(1, form.examples * result.shape[0] // form.tensor.shape[0]))


def _peeled(form: _Form, inner: Tensor) -> _Form:
    """Without its first axis. If that was all the examples, then it was devices, steps or time, and they come next."""
    rest = form.examples // form.tensor.shape[0]
    return form._replace(tensor=inner, examples=rest if rest > 1 else inner.shape[0] if inner.shape else 1)


def _after(op: Op, form: _Form, result: Tensor) -> _Form | None:
    """None where the result no longer has a part for each example."""
    old, new = form.tensor.shape, result.shape
    if not new or not old or not result.size:
        return None
    if kind_of(op) == "reshape" and old[0] == 1 and new == old[1:]:
        return _peeled(form, result)
    if op.primitive == "eq" and form.tensor.dtype[0] in "iu" and new[-1] > old[-1]:
        return form._replace(tensor=result, is_one_hot=True)
    if op.primitive == "broadcast_in_dim" and new == (1, *old) and len(old) > 1:
        # Equinox gives a lone example its batch axis for a convolution.
        return form._replace(tensor=result, examples=1)
    if kind_of(op) in ("reshape", "transpose", "broadcast", "collective", "concatenate") or form.examples == 1:
        return form._replace(tensor=result)
    return form._replace(tensor=result) if new[0] == old[0] or form.examples in new else None
