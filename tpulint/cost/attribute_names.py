"""Names NNX and Equinox modules after the attributes that hold them, which those libraries do not record.

A weight's path, such as `self.layers.3.attention.query.kernel`, has those names. All that runs under one line of the
user's belongs to the module that holds the weights which are read there.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile

from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Frame, Op, Program
from tpulint.ir.workload.flow import Flow

Path = tuple[str, ...]
Site = tuple[Frame, ...]
"""A line and the lines that called it, outermost first."""
EQUINOX_SCOPE = "eqx.nn."
_MOST_LISTED = 3


def ranges(numbers: Iterable[int]) -> str:
    """Such as `0..3,7`."""
    pairs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in pairs)
    return ",".join(f"{run[0]}..{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def is_method(frame: Frame) -> bool:
    return "." in frame.function.rpartition("<locals>.")[2]


def _owner(weight: str) -> Path:
    """Without the argument's name and the array's own. An index stays with its list, as in `layers.3`."""
    parts: list[str] = []
    for part in re.findall(r"[^.\[\]'\"]+", weight.removesuffix(".value")):
        if part.isdecimal() and parts:
            parts[-1] += f".{part}"
        else:
            parts.append(part)
    return tuple(parts[1:-1])


def _merged(names: set[str]) -> str:
    """One name for the items of a list. Empty for different attributes."""
    stems = {name.partition(".")[0] for name in names}
    indices = [name.partition(".")[2] for name in names]
    if len(names) == 1 or len(stems) > 1:
        return next(iter(names)) if len(names) == 1 else ""
    return f"{stems.pop()}.{{{ranges(map(int, indices))}}}" if all(map(str.isdecimal, indices)) else stems.pop()


def _common(paths: set[Path]) -> Path:
    return tuple(takewhile(bool, (_merged(set(names)) for names in zip(*paths))))


class AttributeNames:
    def __init__(self, program: Program) -> None:
        self._under: dict[Site, set[Path]] = defaultdict(set)
        self._of_matmul: dict[int, Path] = {}
        self._shared: dict[Site, Path] = {}
        flow = Flow(program.body)
        beside: dict[tuple[tuple[Frame, ...], int], list[Path]] = defaultdict(list)
        for op, owner in _readers(program, flow):
            site = op.frames[::-1]
            for depth in range(len(site)):
                self._under[site[: depth + 1]].add(owner)
            if kind_of(op) == "matmul":
                self._of_matmul[op.outputs[0].id] = owner
                for tensor in op.inputs:
                    beside[op.frames, tensor.id].append(owner)
        # A weight's gradient reads no weight, but it shares an operand with a matmul that does.
        for op in (edge.op for edge in flow.edges if kind_of(edge.op) == "matmul"):
            sharers = min(filter(None, (beside.get((op.frames, each.id)) for each in op.inputs)), key=len, default=None)
            if sharers and op.outputs[0].id not in self._of_matmul:
                # Layers with one input get their gradients in reverse order.
                self._of_matmul[op.outputs[0].id] = sharers.pop()

    def of(self, op: Op) -> tuple[Site, Path, Site] | None:
        """The frames down to the model, the attributes that lead on from it, and the frames below those."""
        site = op.frames[::-1]
        depth = next((depth for depth in range(len(site), 0, -1) if site[:depth] in self._under), 0)
        root = next((place + 1 for place, frame in enumerate(site) if is_method(frame)), len(site))
        if depth < root or not depth:
            return None
        owners = self._under[site[:depth]]
        if site[:depth] not in self._shared:
            self._shared[site[:depth]] = _common(owners)
        path = self._shared[site[:depth]]
        own = self._of_matmul.get(op.outputs[0].id) if op.outputs else None
        if own:
            outer = path[: len(own) - 1]
            return site[:root], (*outer, *own[len(outer) :]), ()
        if depth == len(site):
            leaves = sorted({owner[len(path)] for owner in owners if len(owner) > len(path)})
            return site[:root], (*path, *[",".join(leaves)] * (0 < len(leaves) <= _MOST_LISTED)), ()
        if len({owner[-1] for owner in owners}) == 1:
            # All its weights may be those of one layer inside it.
            path = path[: max(len(path) - 1, sum(map(is_method, site[root : depth + 1])))]
        return site[:root], path, site[depth + 1 :]


def _readers(program: Program, flow: Flow) -> Iterator[tuple[Op, Path]]:
    """Each op that reads a module's weight, perhaps after a cast or a gather, with that module."""
    arguments = program.arguments.items()
    names = {key: each.name for key, each in arguments if each.is_weight or key in program.workload.parameter_ids}
    names |= program.closure_names
    held = {key for key, each in arguments if each.held_as or each.name.endswith(".value")} | {*program.closure_names}
    owners = {key: (owner, key in held) for key, name in names.items() if (owner := _owner(name))}
    for edge in flow.edges:
        op = edge.op
        for owner, is_held in [owners[tensor.id] for tensor in edge.inputs if tensor.id in owners]:
            if edge.keeps_values:
                owners |= {tensor.id: (owner, is_held) for tensor in edge.outputs}
            is_in_module = any(map(is_method, op.frames)) or EQUINOX_SCOPE in op.module
            # An optimizer reads every weight too.
            is_layer = is_held and kind_of(op) in ("matmul", "gather")
            if op.frames and not edge.is_link and (is_in_module or is_layer):
                yield op, owner
