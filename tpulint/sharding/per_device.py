"""From a traced Program and the shardings that it states, to one device's Program."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Frame, MeshAxis, Op, Program, Sharding, Spec, Split, Tensor, Uneven
from tpulint.sharding.data_parallel import AXIS, data_parallel_pins
from tpulint.sharding.manual import is_manual
from tpulint.sharding.mesh import axes_of, layout_of, parts_of, ways
from tpulint.sharding.partition import Partitioner

_LARGE = 2**20
_LARGEST_KEY = 4


class Stated(NamedTuple):
    pins: Mapping[int, Spec]
    """By tensor id."""
    mesh: tuple[MeshAxis, ...]
    places: Mapping[int, tuple[Frame, ...]]
    """Where an argument was given its sharding, if that is known."""
    first_free_id: int
    returns_gradients: bool = False
    """An optimizer would give them their weights' shardings."""


def per_device(program: Program, stated: Stated, devices: int) -> Program:
    pins, mesh = stated.pins, tuple(axis for axis in stated.mesh if axis.size > 1)
    is_assumed, batch = not mesh, None
    if is_assumed:
        pins, batch = data_parallel_pins(program, devices) if devices > 1 else ({}, None)
        if not pins:
            return program
        mesh = (MeshAxis(AXIS, devices),)
    alike = list(_gradients(program)) if stated.returns_gradients else []
    partitioner = Partitioner(program, pins, alike, mesh, stated.first_free_id)
    layout = partitioner.layout
    makers = {tensor.id: op for op in _all_ops(program.body) for tensor in op.outputs}
    arrays = [*program.body.inputs, *(t for op in _all_ops(program.body) for t in op.outputs)]
    data = [t for t in program.body.inputs if t.id in program.arguments and not program.arguments[t.id].is_weight]
    splits = (Split(t.shape[0], axes_of(layout(t)[0])) for t in data if t.shape and layout(t)[0])
    body = partitioner.block(program.body)
    inner = (t for op in _all_ops(program.body) if not is_manual(op) for block in op.bodies for t in block.inputs)
    layouts = {tensor.id: layout(tensor) for tensor in (*arrays, *inner)} | partitioner.added
    spec_of = cache(lambda each: tuple(map(axes_of, each)))
    sharding = Sharding(
        mesh,
        is_assumed,
        batch or next(splits, None),
        {tensor.id: tuple(map(axes_of, layout(tensor))) for tensor in program.body.inputs},
        frozenset(tensor.id for tensor in arrays if not any(layout(tensor))),
        tuple(_uneven(program, arrays, makers, stated._replace(pins=pins))),
        tuple(sorted(partitioner.unsplit)),
        (*_unstated(program, partitioner, mesh), *(f"the result of {name}" for name in sorted(partitioner.unsplit))),
        tuple(tuple(map(axes_of, layout(tensor))) for tensor in program.body.outputs),
        {key: spec_of(each) for key, each in layouts.items()},
    )
    return program._replace(body=body, sharding=sharding)


def _unstated(program: Program, partitioner: Partitioner, mesh: tuple[MeshAxis, ...]) -> Iterator[str]:
    """The arguments with no sharding that matter: large ones, and tokens, whose split the activations would follow."""
    devices = ways(parts_of(mesh))
    for tensor in program.body.inputs:
        split = ways(part for parts in partitioner.layout(tensor) for part in parts)
        is_tokens = tensor.dtype.startswith(("i", "u")) and tensor.size > max(devices, _LARGEST_KEY) and split == 1
        if tensor.id not in partitioner.stated and (is_tokens or (tensor.data_bytes >= _LARGE and split < devices)):
            yield f"`{argument.name}`" if (argument := program.arguments.get(tensor.id)) else str(tensor)


def _gradients(program: Program) -> Iterator[tuple[Tensor, Tensor]]:
    """Each with its weight. They are the last results, in the weights' order."""
    weights: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
    for tensor in program.body.inputs:
        if tensor.id not in program.arguments or program.arguments[tensor.id].is_weight:
            weights[tensor.shape].append(tensor)
    return ((result, weights[result.shape].pop()) for result in reversed(program.body.outputs) if weights[result.shape])


def _all_ops(block: Block) -> Iterator[Op]:
    """But for those inside a `shard_map`, whose arrays are shards already."""
    for op in block.ops:
        yield op
        for body in () if is_manual(op) else op.bodies:
            yield from _all_ops(body)


def _uneven(program: Program, arrays: list[Tensor], makers: dict[int, Op], stated: Stated) -> Iterator[Uneven]:
    """jax refuses an argument or a result that its mesh does not divide. Inside a call, the compiler pads."""
    inputs, results = ({tensor.id for tensor in side} for side in (program.body.inputs, program.body.outputs))
    for tensor in arrays:
        for dimension, parts in enumerate(layout_of(stated.pins.get(tensor.id, ()))):
            if tensor.shape[dimension] % ways(parts):
                op = makers.get(tensor.id)
                source = op.inputs[0].id if op and op.inputs and kind_of(op) == "marker" else tensor.id
                argument = program.arguments.get(source)
                yield Uneven(
                    Split(tensor.shape[dimension], axes_of(parts)),
                    f"{argument.name} {tensor}" if argument else str(tensor),
                    op.frames if op else stated.places.get(tensor.id, ()),
                    is_refused=not op
                    or bool(op.params.get("at_boundary") and (source in inputs or tensor.id in results)),
                    is_weight=bool(argument and argument.is_weight),
                )
