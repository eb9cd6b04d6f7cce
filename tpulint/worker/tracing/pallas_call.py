"""Reads the equation of a `pl.pallas_call` or a `pl.kernel` into a PallasKernel."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax.extend.core import Literal

from tpulint.ir.pallas import MATMUL, PARAMETER, PallasKernel, Scratch, Window
from tpulint.ir.program import Frame, Op, Tensor
from tpulint.worker.compat.compiler_options import option_in_force
from tpulint.worker.compat.jaxprs import used_inputs
from tpulint.worker.compat.names import jaxprs_in_params
from tpulint.worker.compat.pallas import KERNEL_CALLS, KernelCall, kernel_call_of, space_of, vmem_limit_of
from tpulint.worker.runtime.equations import all_equations
from tpulint.worker.runtime.frames import frames_of_equation, is_user_file
from tpulint.worker.tracing.pallas_body import CountedOp, KernelWalker, KernelWork
from tpulint.worker.tracing.pallas_scalars import MOST_POINTS, Value, changes
from tpulint.worker.tracing.params import plain_params

TensorOf = Callable[[Any], Tensor]


def first_kernel_name(jaxpr: Any) -> str | None:
    call = next((equation for equation in all_equations(jaxpr) if equation.primitive.name in KERNEL_CALLS), None)
    return call and str(call.params.get("name") or next(jaxprs_in_params(call.params)).debug_info.func_name)


def kernel_params(
    equation: Any,
    tensor: TensorOf,
    tables: Sequence[Value],
    frames: tuple[Frame, ...],
    callers: tuple[Frame, ...],
    module: str,
) -> dict[str, PallasKernel]:
    """Empty for any other op, and for a kernel of a form that stays unpriced."""
    if equation.primitive.name not in KERNEL_CALLS:
        return {}

    def as_op(op: CountedOp) -> Op:
        name, params = op.equation.primitive.name, plain_params(op.equation)
        if name != "dot_general":
            return Op(name, op.inputs, op.outputs, params, frames, module)
        own_frames = frames_of_equation(op.equation, frames, callers)
        return Op(MATMUL, op.inputs, op.outputs, params, own_frames, module)

    try:
        call = kernel_call_of(equation)
        return {PARAMETER: _KernelReader(equation, call, tensor, tables).kernel(as_op)} if call else {}
    except (AttributeError, KeyError, TypeError):
        # Pallas is experimental. A kernel in a form that is not known here is reported as not priced.
        return {}


class _KernelReader:
    def __init__(self, equation: Any, call: KernelCall, tensor: TensorOf, tables: Sequence[Value]) -> None:
        self._equation, self._params, self._call, self._tensor = equation, equation.params, call, tensor
        self._open_axes = [axis for axis, size in enumerate(call.grid) if not isinstance(size, int)]
        self._first_input = len(equation.invars) - call.inputs
        self._tables = tables[self._first_input - call.prefetched : self._first_input]
        self._operands = call.inputs + len(equation.outvars)
        self._declared_flops: int = getattr(equation.params["cost_estimate"], "flops", 0)

    def kernel(self, as_op: Callable[[CountedOp], Op]) -> PallasKernel:
        grid, walker, work, assumed = self._counted()
        if work.has_open_branch:
            assumed.append("branches on its data, and its costliest branch counts at every step")
        if self._params["interpret"]:
            assumed.append("is in interpret mode, and is judged as if it were compiled")
        # Aliases count from the prefetched scalars, which follow the sizes of a dynamic grid.
        skipped = self._first_input - self._call.prefetched
        return PallasKernel(
            name=self._params.get("name") or self._call.body.debug_info.func_name,
            grid=grid,
            vmapped_axes=len(self._call.vmapped),
            windows=tuple(self._window(place, grid, walker) for place in range(self._operands)),
            scratch=tuple(self._scratch()),
            aliases=tuple(
                (skipped + source, result) for source, result in dict(self._params["input_output_aliases"]).items()
            ),
            vmem_limit=vmem_limit_of(self._equation),
            flag_limit=_flag_limit(),
            work=tuple((as_op(op), op.times) for op in work.ops),
            copied_bytes=work.copied_bytes,
            assumed=tuple(assumed),
            unpriced=("remote_copy",) * work.has_remote_copy,
        )

    def _counted(self) -> tuple[tuple[int, ...], KernelWalker, KernelWork, list[str]]:
        """A count that the data decides is taken from the kernel's `cost_estimate`, or else from its blocks."""
        grid, walker, work = self._walk(1)
        if not self._open_axes and not work.has_open_loop:
            return grid, walker, work, []
        unknown = "a dynamic grid" if self._open_axes else "a loop whose trip count is unknown"
        if self._declared_flops and (more := self._walk(2)[2].flops - work.flops):
            count = max(1, 1 + round((self._declared_flops - work.flops) / more))
            return *self._walk(count), [f"has {unknown}, which is sized to match its cost_estimate"]
        assumed = [f"has a dynamic grid, which counts as {grid}"] * bool(self._open_axes)
        return (
            grid,
            walker,
            work,
            assumed + ["has a loop whose trip count is unknown, and counts once"] * work.has_open_loop,
        )

    def _walk(self, count: int) -> tuple[tuple[int, ...], KernelWalker, KernelWork]:
        """`count` is the size of the first dynamic axis if there is one, and otherwise the trips of each open loop."""
        sizes = {axis: self._blocks_along(axis) for axis in self._open_axes}
        if sizes and self._declared_flops:
            sizes[self._open_axes[0]] = count
        grid = tuple(sizes.get(axis, size) for axis, size in enumerate(self._call.grid))
        walker = KernelWalker(grid, self._call.vmapped, self._tensor, 1 if sizes else count, self._tables)
        return grid, walker, walker.work(self._call.body)

    def _blocks_along(self, axis: int) -> int:
        """How many blocks cover an array that this axis of the grid steps through."""
        counts = (
            -(-size // (block or 1))
            for spec in self._call.specs
            for index, block, size in zip(spec.index_map.outvars, spec.block, spec.whole)
            if index is spec.index_map.invars[axis]
        )
        return min(counts, default=1)

    def _window(self, place: int, grid: tuple[int, ...], walker: KernelWalker) -> Window:
        inputs, operand = self._call.inputs, self._first_input + place
        name = f"input {place}" if place < inputs else f"output {place - inputs}"
        if not self._call.specs:
            ref = self._call.body.invars[place].aval
            return Window(name, operand, ref.shape, ref.shape, space_of(ref), is_whole=True, moves=1, stays=True)
        spec = self._call.specs[place]
        index_map, used = spec.index_map, used_inputs(spec.index_map)
        axes = [axis for axis in range(len(grid)) if used[axis]]
        at_zero = all(isinstance(index, Literal) and index.val == 0 for index in index_map.outvars)
        return Window(
            name=name,
            operand=operand,
            whole=spec.whole,
            block=spec.block,
            space=spec.space,
            is_whole=at_zero and tuple(size or 1 for size in spec.block) == spec.whole,
            moves=_moves(walker.block_indices(index_map), grid, axes),
            stays=all(grid[axis] == 1 and axis not in self._open_axes for axis in axes),
            buffers=spec.buffers,
            written_at=_definition(index_map.debug_info),
            grid_axes=tuple(
                next((axis for axis in axes if index is index_map.invars[axis]), None) for index in index_map.outvars
            ),
        )

    def _scratch(self) -> Iterator[Scratch]:
        prefetched = self._call.prefetched
        refs = [var.aval for var in self._call.body.invars]
        for name, group in (
            ("prefetched operand", refs[:prefetched]),
            ("scratch", refs[prefetched + self._operands :]),
            ("scoped buffer", self._scoped(self._call.body)),
        ):
            yield from (Scratch(f"{name} {n}", self._tensor(ref), space_of(ref)) for n, ref in enumerate(group))

    def _scoped(self, jaxpr: Any) -> list[Any]:
        """The buffers of the nest of `run_scoped` calls that holds most."""
        nests = (
            [var.aval for var in body.invars if equation.primitive.name == "run_scoped"] + self._scoped(body)
            for equation in jaxpr.eqns
            for body in jaxprs_in_params(equation.params)
        )
        return max(nests, key=lambda refs: sum(self._tensor(ref).data_bytes for ref in refs), default=[])


def _moves(indices: Sequence[Any], grid: tuple[int, ...], axes: Sequence[int]) -> int:
    """The pipeline copies a block whenever its index differs from the last step's."""
    outer = grid[: max(axes, default=-1) + 1]
    if any(index is None for index in indices) or not 0 < math.prod(outer) <= MOST_POINTS:
        return math.prod(outer)
    return changes(indices, outer + (1,) * (len(grid) - len(outer)))


def _flag_limit() -> int | None:
    sizes = re.findall(r"--xla_tpu_scoped_vmem_limit_kib[= ](\d+)", os.environ.get("LIBTPU_INIT_ARGS", ""))
    sizes += re.findall(r"^\d+$", str(option_in_force("xla_tpu_scoped_vmem_limit_kib")))
    return int(sizes[-1]) * 2**10 if sizes else None


def _definition(debug_info: Any) -> Frame | None:
    path, _, line = str(debug_info.func_src_info).partition(" at ")[2].rpartition(":")
    return Frame(path, int(line)) if line.isdigit() and is_user_file(path) else None
