"""Follows a kernel's body through its grid, loops and branches, to count how often each op runs."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Literal

from tpulint.ir.program import Tensor
from tpulint.worker.compat.names import jaxprs_in_params
from tpulint.worker.compat.pallas import dma_ends, scalar_indices, space_of
from tpulint.worker.tracing.pallas_scalars import (
    MOST_POINTS,
    Value,
    counts_up,
    evaluate,
    grid_indices,
    literal_value,
    looked_up,
    points,
)

_BOOKKEEPING = re.compile(
    r"get|swap|addupdate|masked_(load|swap)|dma_wait|semaphore_.*|get_barrier_semaphore|multiple_of|delay|bitcast"
    r"|prng_(seed|split|join)|add_dependency|trace_.*|debug_.*"
)


class CountedOp(NamedTuple):
    equation: Any
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    times: int


@dataclass
class KernelWork:
    """What one call of a kernel does."""

    ops: list[CountedOp] = field(default_factory=list)
    copied_bytes: int = 0
    has_open_loop: bool = False
    has_open_branch: bool = False
    has_remote_copy: bool = False

    @property
    def flops(self) -> int:
        return sum(_flops(op) for op in self.ops if op.equation.primitive.name == "dot_general")

    def add(self, other: "KernelWork") -> None:
        self.ops += other.ops
        self.copied_bytes += other.copied_bytes
        self.has_open_loop |= other.has_open_loop
        self.has_open_branch |= other.has_open_branch
        self.has_remote_copy |= other.has_remote_copy


def _flops(op: CountedOp) -> int:
    (contracted, _), _ = op.equation.params["dimension_numbers"]
    return 2 * op.times * op.outputs[0].size * math.prod(op.inputs[0].shape[axis] for axis in contracted)


class _Variable(NamedTuple):
    tensor: Tensor
    value: Value = None
    table: Value = None
    """The contents of a prefetched ref."""


class _Steps(NamedTuple):
    """The grid and the loops around some code, and how often it runs at each of their points."""

    shape: tuple[int, ...]
    weight: Any

    @property
    def total(self) -> int:
        return int(self.weight.sum()) * math.prod(self.shape) // max(int(self.weight.size), 1)

    def times(self, factor: Any) -> "_Steps":
        return self._replace(weight=self.weight * factor)


class KernelWalker:
    def __init__(
        self,
        grid: Sequence[int],
        vmapped: Sequence[int],
        tensor: Callable[[Any], Tensor],
        trips: int,
        tables: Sequence[Value],
    ) -> None:
        """`trips` stands in for the count of a loop that the data ends. `tables` are the prefetched operands."""
        self._tables = tables
        self._grid, self._tensor, self._open_trips = tuple(grid), tensor, trips
        self._indices = grid_indices(grid)
        self._own_axes = [axis for axis in range(len(grid)) if axis not in vmapped]

    def work(self, kernel: Any) -> KernelWork:
        work = KernelWork()
        self._walk(kernel, self._prefetched(kernel.invars), _Steps(self._grid, np.array(1)), work)
        return work

    def block_indices(self, index_map: Any) -> list[Value]:
        given = [_Variable(self._tensor(var.aval), index) for var, index in zip(index_map.invars, self._indices)]
        given += self._prefetched(index_map.invars[len(given) :])
        return [each.value for each in self._walk(index_map, given, _Steps(self._grid, np.array(1)), KernelWork())]

    def _prefetched(self, refs: Sequence[Any]) -> list[_Variable]:
        """The prefetched operands come first among these."""
        tables = itertools.chain(self._tables, itertools.repeat(None))
        return [_Variable(self._tensor(ref.aval), table=table) for ref, table in zip(refs, tables)]

    def _unknown(self, variables: Sequence[Any]) -> list[_Variable]:
        return [_Variable(self._tensor(var.aval)) for var in variables]

    def _walk(self, jaxpr: Any, inputs: Sequence[_Variable], steps: _Steps, work: KernelWork) -> list[_Variable]:
        known, times = dict(zip(_variables(jaxpr), inputs)), steps.total

        def read(var: Any) -> _Variable:
            if isinstance(var, Literal):
                return _Variable(self._tensor(var.aval), literal_value(var))
            return known.get(var) or _Variable(self._tensor(var.aval))

        for equation in jaxpr.eqns:
            operands, name = [read(var) for var in equation.invars], equation.primitive.name
            if bodies := list(jaxprs_in_params(equation.params)):
                enter = {"cond": self._branch, "scan": self._scan, "while": self._while}.get(name, self._call)
                results = enter(equation, bodies, operands, steps, work)
            else:
                value = self._value(equation, operands)
                results = [_Variable(self._tensor(var.aval), value) for var in equation.outvars]
                if times:
                    self._count(equation, operands, results, times, work)
            known.update(zip(equation.outvars, results))
        return [read(var) for var in jaxpr.outvars]

    def _value(self, equation: Any, operands: list[_Variable]) -> Value:
        if equation.primitive.name == "program_id":
            return self._indices[self._own_axes[int(equation.params["axis"])]]
        if equation.primitive.name == "num_programs":
            return np.array(self._grid[self._own_axes[equation.params["axis"]]])
        if equation.primitive.name == "get" and (table := operands[0].table) is not None:
            return looked_up(table, scalar_indices(equation, [operand.value for operand in operands[1:]]))
        return evaluate(equation, [operand.value for operand in operands])

    def _count(
        self, equation: Any, operands: list[_Variable], out: list[_Variable], times: int, work: KernelWork
    ) -> None:
        inputs, outputs = (tuple(each.tensor for each in side) for side in (operands, out))
        if equation.primitive.name == "dma_start":
            self._copy(equation, times, work)
        elif not _BOOKKEEPING.fullmatch(equation.primitive.name) and any(t.shape for t in inputs + outputs):
            work.ops.append(CountedOp(equation, inputs, outputs, times))

    def _copy(self, equation: Any, times: int, work: KernelWork) -> None:
        ends, is_remote = dma_ends(equation)
        work.has_remote_copy |= is_remote
        if any(space_of(whole) == "hbm" for _, whole in ends):
            # A slice whose length the data decides is at most its buffer.
            shapes = [whole.shape if any(type(n) is not int for n in end.shape) else end.shape for end, whole in ends]
            work.copied_bytes += times * min(map(math.prod, shapes)) * self._tensor(ends[0][0]).bits // 8

    def _call(self, call: Any, bodies: list[Any], operands: list[_Variable], steps: _Steps, work: KernelWork) -> Any:
        results = self._walk(bodies[0], operands, steps, work)
        return results if len(bodies) == 1 and len(results) == len(call.outvars) else self._unknown(call.outvars)

    def _branch(self, cond: Any, bodies: list[Any], operands: list[_Variable], steps: _Steps, work: KernelWork) -> Any:
        index = operands[0].value
        if index is not None and points(index, steps.weight) <= MOST_POINTS:
            for number, body in enumerate(bodies):
                self._walk(body, operands[1:], steps.times(np.clip(index, 0, len(bodies) - 1) == number), work)
        else:
            branches = [KernelWork() for _ in bodies]
            for body, branch in zip(bodies, branches):
                self._walk(body, operands[1:], steps, branch)
            costliest = max(branches, key=lambda branch: (branch.flops, branch.copied_bytes, len(branch.ops)))
            costliest.has_open_branch = bool(costliest.flops or costliest.copied_bytes)
            work.add(costliest)
        return self._unknown(cond.outvars)

    def _scan(self, scan: Any, bodies: list[Any], operands: list[_Variable], steps: _Steps, work: KernelWork) -> Any:
        (body,) = bodies
        carried = sum(inner.aval.shape == outer.aval.shape for inner, outer in zip(body.outvars, scan.outvars))
        fixed = sum(inner.aval.shape == outer.aval.shape for inner, outer in zip(body.invars, scan.invars)) - carried
        self._loop(body, operands[:fixed], operands[fixed:][:carried], np.array(scan.params["length"]), steps, work)
        return self._unknown(scan.outvars)

    def _while(self, loop: Any, _: list[Any], operands: list[_Variable], steps: _Steps, work: KernelWork) -> Any:
        test, body = loop.params["cond_jaxpr"].jaxpr, loop.params["body_jaxpr"].jaxpr
        tested, rest = operands[: loop.params["cond_nconsts"]], operands[loop.params["cond_nconsts"] :]
        fixed, carried = rest[: loop.params["body_nconsts"]], rest[loop.params["body_nconsts"] :]
        trips = _trips(test, body, [each.value for each in tested], [each.value for each in carried])
        if trips is None or points(trips, steps.weight) > MOST_POINTS:
            work.has_open_loop, trips = True, np.array(self._open_trips)
        self._loop(body, fixed, carried, trips, steps, work)
        return self._unknown(loop.outvars)

    def _loop(
        self, body: Any, fixed: list[_Variable], carried: list[_Variable], trips: Any, steps: _Steps, work: KernelWork
    ) -> None:
        """The loop becomes one more axis, so that a branch on its counter is counted exactly."""
        inputs, most = fixed + self._unknown(body.invars[len(fixed) :]), int(trips.max(initial=0))
        starts = [start.value for start in carried if start.value is not None]
        if not most or most * points(trips, steps.weight, *starts) > MOST_POINTS:
            self._walk(body, inputs, steps.times(trips), work)
            return
        done = np.arange(most).reshape(-1, *[1] * len(steps.shape))
        for place, (start, after) in enumerate(zip(carried, body.outvars), len(fixed)):
            if start.value is not None and counts_up(body, body.invars[place], after):
                inputs[place] = inputs[place]._replace(value=start.value + done)
        weight = steps.weight * (done < trips) if trips.size > 1 else steps.weight
        self._walk(body, inputs, _Steps((most, *steps.shape), weight), work)


def _variables(jaxpr: Any) -> list[Any]:
    """The body of a `run_scoped` takes its operands as constants, and its new buffers as inputs."""
    return [*jaxpr.constvars, *jaxpr.invars]


def _trips(test: Any, body: Any, tested: list[Value], carried: list[Value]) -> Value:
    """The trip count of a `fori_loop` whose bounds follow from the grid."""
    if [equation.primitive.name for equation in test.eqns] != ["lt"]:
        return None
    counter, end = test.eqns[0].invars
    starts = dict(zip(test.invars, tested + carried))
    updates = dict(zip(test.invars[len(tested) :], zip(body.invars[len(body.invars) - len(carried) :], body.outvars)))
    if isinstance(counter, Literal) or counter not in updates or not counts_up(body, *updates[counter]):
        return None
    if not isinstance(end, Literal) and end in updates and updates[end][0] is not updates[end][1]:
        return None
    first, last = starts[counter], literal_value(end) if isinstance(end, Literal) else starts[end]
    return None if first is None or last is None else np.asarray(np.maximum(last - first, 0))
