"""Joins a dimension of the trace to the number in the source that sets it."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tpulint.cost.timeline import Timeline
from tpulint.ir.matmul import ROLES, Role, matmul_of
from tpulint.ir.pallas import MATMUL as KERNEL_MATMUL
from tpulint.ir.primitives import is_backward, kind_of
from tpulint.ir.program import Frame, Input, Op, Tensor
from tpulint.protocol.messages import Trace
from tpulint.sharding.data_parallel import BATCH_NAME
from tpulint.source.files import Sources
from tpulint.source.module import File
from tpulint.source.text import SourceText
from tpulint.static.origins.command_words import argument_at
from tpulint.static.origins.dimensions import Dimension, Dimensions
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.project import ProjectFiles
from tpulint.static.origins.sites import SizeFinder
from tpulint.static.origins.values import COMMAND, TARGET, Launch, Number, is_in_file

_LEAST_SIDE = 14
_OF_THE_TASK = re.compile(r"(?i)class|label|vocab|action|categor|target")
_OF_THE_MODEL = re.compile(r"(?i)^(?!.*(^|_)(in|input|obs|out|output|image|img)(_|$)).*(width|hidden|model|embed|dim)")


class SizeOrigin(NamedTuple):
    size: int
    numbers: frozenset[Number]
    """Several, where a size is written out again for the layers that it ties together."""
    fixed_by: str = ""
    """`the data` or `the task`, for a size that is not the model's to choose."""

    @property
    def places(self) -> list[Frame]:
        return sorted({number.place for number in self.numbers})

    @property
    def name(self) -> str:
        return max(number.name for number in self.numbers)

    def arguments(self, launch: Launch | None) -> list[str]:
        """Those of the command that set it."""
        columns = (place.column or 0 for place in self.places if place.path == COMMAND)
        return [argument_at(launch.words, column) for column in columns if launch]

    def figures(self, sources: Sources, launch: Launch | None) -> dict[str, Any]:
        spans = [sources.span(place) for place in self.places if is_in_file(place)]
        places = [{"path": span.path, "line": span.line, "column": span.column} for span in spans]
        figures = {"size": self.size, "name": self.name, "fixed_by": self.fixed_by or None, "places": places}
        return figures | ({"arguments": given} if (given := self.arguments(launch)) else {})


class SizeOrigins:
    def __init__(self, trace: Trace, timeline: Timeline, sources: Sources, root: Path, launch: Launch | None) -> None:
        self._program = timeline.program
        self._layers = [u for u in timeline.matmuls if not is_backward(u.op) and u.op.primitive != KERNEL_MATMUL]
        sizes = {use.shape.size(role) for use in timeline.matmuls for role in ROLES}
        self.dimensions = Dimensions(self._program, {n for n in sizes if n > 1 and n % timeline.chip.mxu_width})
        # A command that names a module has no file of its own.
        project = ProjectFiles(
            trace.path if not launch or os.path.isabs(trace.path) else trace.anchor.path, root, sources, launch
        )
        is_declared = trace.origin == "declared" and trace.call
        self._target = File(TARGET, SourceText(trace.call or "")) if is_declared else None
        self._homes = dict.fromkeys([self._target or project.main, *[project.file(trace.anchor.path)] * bool(launch)])
        self._sites = SizeFinder(Evaluator(project, self._target))
        uses = ((use.op, role) for use in timeline.matmuls if use.op.primitive != KERNEL_MATMUL for role in ROLES)
        found = dict.fromkeys(filter(None, (self.dimensions.of(*use) for use in uses)))
        self._known = self._merged({dimension: numbers for dimension in found if (numbers := self._numbers(dimension))})

        for dimension in found:
            alike = {origin for each, origin in self._known.items() if each.size == dimension.size}
            if dimension not in self._known and len(alike) == 1 and _copies_a_shape(dimension, sources):
                self._known[dimension] = alike.pop()

    @property
    def all(self) -> list[SizeOrigin]:
        return list(dict.fromkeys(self._known.values()))

    def of(self, op: Op, role: Role) -> SizeOrigin | None:
        dimension = self.dimensions.of(op, role)
        return self._known.get(dimension) if dimension else None

    def is_batch(self, op: Op, role: Role) -> bool:
        """Whether the size counts examples or tokens, so that a smaller one would only do less work."""
        dimension = self.dimensions.of(op, role)
        if not dimension:
            return any(use.shape.m == matmul_of(op).size(role) for use in self._layers)
        leads = any(axis == 0 and self._is_data(tensor) for tensor, axis in dimension.inputs)
        is_rows = any(self.dimensions.of(use.op, "m") is dimension for use in self._layers)
        weights = (self._program.arguments.get(tensor.id, Input("")).is_weight for tensor, _ in dimension.inputs)
        return not dimension.is_contracted and (leads or (is_rows and not any(weights)))

    def surely_fixed_by(self, op: Op, role: Role) -> str:
        """A lone layer, or a block whose ends are alike, may be cut from a model that chooses its outer sizes too."""
        dimension, origin = self.dimensions.of(op, role), self.of(op, role)
        if not dimension:
            return ""
        if origin and any(number.how == "join" for number in origin.numbers):
            return "the data"
        fixed_by, size = origin.fixed_by if origin else self._fixed_by(dimension, frozenset()), dimension.size
        is_both_ends = all(any(use.shape.size(end) == size for use in self._layers) for end in ROLES[1:])
        is_an_end = sum(use.times for use in self._layers) > 1 and not is_both_ends
        is_named = dimension.is_indexed or (origin and _OF_THE_TASK.search(origin.name))
        return fixed_by if is_an_end or is_named or _counts_pixels(size) else ""

    def _merged(self, found: dict[Dimension, frozenset[Number]]) -> dict[Dimension, SizeOrigin]:
        """Dimensions that share a place have one origin. So has `4 * width`, if the width is itself at fault."""
        by_place: dict[Frame, SizeOrigin] = {}
        chosen: set[Frame] = set()
        for dimension, numbers in found.items():
            shared = {by_place[number.place] for number in numbers if number.place in by_place}
            own = self._fixed_by(dimension, numbers)
            chosen.update(number.place for number in numbers if dimension.is_hidden and not own)
            is_chosen = any(
                place in chosen for place in (*(n.place for n in numbers), *(p for o in shared for p in o.places))
            )
            fixed_by = "" if is_chosen else max([own, *(each.fixed_by for each in shared)])
            origin = SizeOrigin(dimension.size, numbers.union(*(each.numbers for each in shared)), fixed_by)
            # One line can give several sizes, as `2 * width` does for each stage of a network.
            if all(each.size == origin.size for each in shared):
                by_place |= dict.fromkeys(origin.places, origin)

        def root(number: Number) -> SizeOrigin | None:
            factors = number.operands if number.how == "Mult" else ()
            origins = (origin for each in factors if (origin := root(each)) and number.value % origin.size == 0)
            own = by_place.get(number.place)
            return next(origins, own if own and own.size == number.value else None)

        roots = {dimension: root(min(numbers, key=lambda n: n.place)) for dimension, numbers in found.items()}
        return {d: origin or SizeOrigin(d.size, found[d], self._fixed_by(d, found[d])) for d, origin in roots.items()}

    def _numbers(self, dimension: Dimension) -> frozenset[Number]:
        """From the surest evidence that there is: where its weights were made, where it first appears, or its shape."""
        sites, size = self._sites, dimension.size
        inputs = [(tensor, axis, self._program.made_at.get(tensor.id)) for tensor, axis in dimension.inputs]
        makers = {(op.frames, axis): op for op, axis in dimension.makers}

        def where_made(tensor: Tensor, axis: int, frames: tuple[Frame, ...]) -> Number | None:
            name = self._program.arguments.get(tensor.id, Input("")).name
            # Equinox keeps a layer's outputs on the first axis, and the others on the last.
            is_output = axis == (0 if name.endswith(("weight", "bias")) else len(tensor.shape) - 1)
            return sites.in_shape(frames, tensor.shape, axis) or sites.at(frames, size, is_output=is_output)

        def where_used(op: Op, axis: int) -> Number | None:
            if op.primitive == "concatenate" and len(op.inputs) == 2 and 1 in (t.shape[axis] for t in op.inputs):
                return Number(size, op.frames[0]._replace(function=""), how="join")
            written = sites.in_shape(op.frames, op.outputs[0].shape, axis) if kind_of(op) != "matmul" else None
            return written or sites.at(op.frames, size, is_output=True)

        made = _found(where_made(tensor, axis, frames) for tensor, axis, frames in inputs if frames)
        used = made or _found(where_used(op, axis) for (_, axis), op in makers.items())
        unseen = {(tensor.shape, axis) for tensor, axis, frames in inputs if not frames}
        # A one-line target shows its arrays exactly. In a whole file, a shape is the last resort.
        shapes = unseen if self._target or not used else ()
        return used | _found(sites.anywhere(self._homes, *each) for each in shapes)

    def _fixed_by(self, dimension: Dimension, numbers: frozenset[Number]) -> str:
        names = [number.name for number in numbers]
        is_models = dimension.is_hidden or any(map(_OF_THE_MODEL.search, names))
        if not is_models and any(self._is_data(tensor) for tensor, _ in dimension.inputs):
            return "the data"
        is_output = not dimension.is_contracted and not is_models
        return "the task" if is_output or dimension.is_indexed or any(map(_OF_THE_TASK.search, names)) else ""

    def _is_data(self, tensor: Tensor) -> bool:
        argument = self._program.arguments.get(tensor.id, Input("", is_weight=True))
        # Whatever its name, the data comes first, as in `x @ w`.
        is_first = any(use.op.inputs[0] == tensor for use in self._layers[:1])
        is_first |= tensor == self._program.body.inputs[0] and not self._program.knows_weights
        return bool(BATCH_NAME.search(argument.name) or is_first) and not argument.is_weight


def _counts_pixels(size: int) -> bool:
    """Of a square image or patch, in grey or in colour."""
    return any(size == colours * math.isqrt(size // colours) ** 2 >= colours * _LEAST_SIDE**2 for colours in (1, 3))


def _copies_a_shape(dimension: Dimension, sources: Sources) -> bool:
    """As `Dense(x.shape[-1])` does. Then it is the one known dimension of its size."""
    frames = [op.frames[0] for op, _ in dimension.makers]
    lines = ((sources.text(f.path).line(f.line), f) for f in frames)
    return bool(frames) and all(".shape[" in line[frame.column :].partition(")")[0] for line, frame in lines)


def _found(numbers: Iterable[Number | None]) -> frozenset[Number]:
    return frozenset({number.place: number for number in numbers if number}.values())
