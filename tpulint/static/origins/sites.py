"""Picks, among the numbers at the line that makes an array, the one that is a given dimension."""

import ast
import re
from collections.abc import Iterable, Iterator

from tpulint.ir.program import Frame
from tpulint.source.module import File
from tpulint.source.syntax import last_name
from tpulint.static.origins.evaluation import Evaluator
from tpulint.static.origins.values import Code, Context, Number

_NO_SIZE = re.compile(r"ax[ei]s|kernel_size|stride|pad|dilation|group|window|rate|seed|length|layers|depth")


class SizeFinder:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    def at(self, frames: tuple[Frame, ...], size: int, *, is_output: bool) -> Number | None:
        """The argument with this size, of the layer built or called there. Of two, the input comes first."""
        for call, context in self._constructors(frames):
            arguments = [*call.args, *(k.value for k in call.keywords if not _NO_SIZE.search(k.arg or ""))]
            direct = [self._sized(self._evaluator.numbers(each, context), size) for each in arguments]
            inside = [self._sized(list(self._members(each, context)), size) for each in arguments]
            found = list(filter(None, direct)) or list(filter(None, inside))
            if (len(found) == 2 and not call.keywords) or len(found) == 2 <= len(call.args):
                found = [found[is_output]]
            if found:
                return _only([number for numbers in found for number in numbers])
        return None

    def in_shape(self, frames: tuple[Frame, ...], shape: tuple[int, ...], axis: int) -> Number | None:
        """The number for this axis, in a shape that is written out there."""
        file = self._evaluator.project.file(frames[0].path)
        node = file.node_at(frames[0])
        return _only(self._in_shapes(list(ast.walk(node)) if node else [], Context(file, frames[1:]), shape, axis))

    def anywhere(self, files: Iterable[File], shape: tuple[int, ...], axis: int) -> Number | None:
        """The number for this axis, if all the places in the files that write out the whole shape agree."""
        return _only([n for file in files for n in self._in_shapes(list(file.parents), Context(file), shape, axis)])

    def _in_shapes(self, nodes: list[ast.AST], context: Context, shape: tuple[int, ...], axis: int) -> list[Number]:
        found: list[Number] = []
        for node in nodes:
            sizes = (
                node.elts if isinstance(node, ast.Tuple | ast.List) else node.args if isinstance(node, ast.Call) else []
            )
            if len(sizes) == len(shape) and not isinstance(getattr(node, "ctx", None), ast.Store):
                options = (
                    self._sized(self._evaluator.numbers(each, context), size) for each, size in zip(sizes, shape)
                )
                if all(matches := list(options)):
                    found += matches[axis]
        return found

    def _constructors(self, frames: tuple[Frame, ...]) -> Iterator[tuple[ast.Call, Context]]:
        file = self._evaluator.project.file(frames[0].path)
        node, context = file.node_at(frames[0]), Context(file, frames[1:])
        if isinstance(node, ast.Call):
            callees = self._evaluator.values(node.func, context)
            built = [(c.node, c.context) for c in callees if isinstance(c, Code) and isinstance(c.node, ast.Call)]
            # Several layers under one name, as in a list, say nothing of which this is.
            yield from built if len(built) == 1 and last_name(built[0][0].func) != "Sequential" else ()
            yield from [] if built else [(node, context)]

    def _members(self, node: ast.expr, context: Context) -> Iterator[Number]:
        for value in self._evaluator.values(node.value if isinstance(node, ast.Starred) else node, context):
            yield from (item for item in self._evaluator.items(value) if isinstance(item, Number))

    @staticmethod
    def _sized(numbers: list[Number], size: int) -> list[Number]:
        return [number for number in numbers if number.value == size]


def _only(numbers: list[Number]) -> Number | None:
    return numbers[0] if len({number.place for number in numbers}) == 1 else None
