"""Names the module that an op belongs to, the same in the forward and the backward pass."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import groupby

from tpulint.cost.attribute_names import EQUINOX_SCOPE, AttributeNames, ranges
from tpulint.cost.timeline import Timeline
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Frame, Op

ModulePath = tuple[str, ...]

_TRANSFORM = re.compile(r"\b(?:jvp|transpose|vmap|pmap|jit|pjit|shard_map|remat|checkpoint)\(([^()]*)\)")
# jax opens scopes of its own for control flow, rematerialisation and each einsum.
_JAX_SCOPE = re.compile(r"|~|while|body|cond|branch_\d+_fun|checkpoint|rematted_computation|.*->.*|[\w.]*(,[\w.]*)+")
_NUMBERED = re.compile(r"(.*?)(0|[1-9][0-9]{0,8})")
_LEAST_REPEATS = 3


def _scopes(name_stack: str) -> ModulePath:
    found = 1
    while found:
        name_stack, found = _TRANSFORM.subn(r"\1", name_stack)
    return tuple(scope for scope in name_stack.split("/") if not _JAX_SCOPE.fullmatch(scope))


def _callers(frames: tuple[Frame, ...]) -> ModulePath:
    """`frames` are outermost first."""
    names = (frame.function.rpartition("<locals>.")[2].removesuffix(".__call__") for frame in frames)
    return tuple(name for name, _ in groupby(name for name in names if name and not name.startswith("<")))


class ModulePaths:
    """Linen, Haiku and Keras record a path for each op. Elsewhere attributes and functions stand in for one."""

    def __init__(self, timeline: Timeline) -> None:
        self._known: dict[tuple[str, tuple[Frame, ...], int | None], ModulePath] = {}
        self._program = timeline.program
        flops: Counter[ModulePath] = Counter()
        for op, _ in timeline.ops():
            flops[self.of(op)] += 0
        for use in timeline.matmuls:
            flops[self.of(use.op)] += use.shape.flops * use.times
        self._repeats = _repeats(flops)

    def of(self, op: Op) -> ModulePath:
        key = op.module, op.frames, op.outputs[0].id if kind_of(op) == "matmul" else None
        if key not in self._known:
            path = _scopes(op.module)
            if not path or path[0].startswith(EQUINOX_SCOPE):
                if named := self._attributes.of(op):
                    outer, attributes, inner = named
                    path = _callers(outer) + attributes + _callers(inner)
                else:
                    path = _callers(op.frames[::-1]) + tuple(scope.removeprefix(EQUINOX_SCOPE) for scope in path)
            self._known[key] = path
        return self._known[key]

    @cached_property
    def _attributes(self) -> AttributeNames:
        return AttributeNames(self._program)

    def folded(self, path: ModulePath) -> ModulePath:
        """With one name, such as `Block_{0..11}`, for the layers that repeat."""
        return tuple(self._repeats.get(path[: depth + 1], name) for depth, name in enumerate(path))


def _repeats(own_flops: Mapping[ModulePath, int]) -> dict[ModulePath, str]:
    """Numbered siblings count as repeats if they do the same FLOPs."""
    flops: Counter[ModulePath] = Counter()
    for path, count in own_flops.items():
        for depth in range(len(path)):
            flops[path[: depth + 1]] += count
    parents = {path[:-1] for path in flops}
    siblings: dict[tuple[ModulePath, str, int], list[int]] = defaultdict(list)
    for path, count in flops.items():
        if match := _NUMBERED.fullmatch(path[-1]):
            siblings[path[:-1], match[1], count].append(int(match[2]))
    names: dict[ModulePath, str] = {}
    for (parent, stem, _), numbers in siblings.items():
        paths = [(*parent, f"{stem}{number}") for number in numbers]
        # Two leaves with the same FLOPs are more often the two halves of an MLP.
        if len(paths) >= (2 if parents.issuperset(paths) else _LEAST_REPEATS):
            names |= dict.fromkeys(paths, f"{stem}{{{ranges(numbers)}}}")
    return names
