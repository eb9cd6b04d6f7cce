"""Turns a block's ops into the work that the compiler starts from: no repeats, no views, and its copies made plain."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tpulint.cost.layout import tiling
from tpulint.cost.layout.pallas import pinned_tiles, pinned_windows
from tpulint.cost.layout.tiling import Tiles
from tpulint.hardware.chips import Chip
from tpulint.ir.indexing import is_indexed, is_select, is_slice, row_axes
from tpulint.ir.matmul import is_dot_on_vector_unit
from tpulint.ir.pallas import kernel_of
from tpulint.ir.primitives import has_trait, kind_of, primitive_of
from tpulint.ir.program import Block, Op, Tensor

_REPEATABLE = (
    "elementwise",
    "reduction",
    "broadcast",
    "reshape",
    "transpose",
    "slice",
    "concatenate",
    "matmul",
    "collective",
)
_MOST_FUSED_PIECES = 4


@dataclass(eq=False, repr=False, slots=True)
class Array:
    """Memory that some work would fill, if nothing were fused."""

    tensor: Tensor
    bytes: int
    maker: "Work | None" = None
    is_result: bool = False
    is_image: bool = False
    """A convolution pins its size, and that of what is computed from it."""


@dataclass(eq=False, repr=False, slots=True)
class Work:
    op: Op
    """For a copy, the op that makes it necessary."""
    role: str
    """How it fuses: `map`, `fill`, `slice`, `join`, `reduce`, `window`, `matmul` or `update`.

    A `copy`, `transfer`, `pallas` or `alone` does not fuse. A `barrier` is no kernel, and only keeps its input live.
    """
    position: int
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...] = ()
    crosses_lanes: bool = False
    """It reduces the axis that is in the lanes."""


class View(NamedTuple):
    """An array as one of the block's tensors sees it."""

    array: Array
    tiles: Tiles
    turned_by: Op | None = None
    """The last reshape or transpose on the way here."""


@dataclass
class Lowered:
    inputs: list[Array] = field(default_factory=list)
    works: list[Work] = field(default_factory=list)
    results: list[Array] = field(default_factory=list)


def lower(block: Block, chip: Chip, writable: frozenset[int], *, is_call: bool) -> Lowered:
    """`writable` holds the ids of the inputs that may be updated in place. A call's results have fixed layouts."""
    return _Lowering(block, chip, writable).run(is_call)


class _Lowering:
    def __init__(self, block: Block, chip: Chip, writable: frozenset[int]) -> None:
        self.block, self.chip = block, chip
        self.lowered = Lowered()
        self.views: dict[int, View] = {}
        self.last_read = {tensor.id: index for index, op in enumerate(block.ops) for tensor in op.inputs}
        self.last_read.update((tensor.id, len(block.ops)) for tensor in block.outputs)
        self.position = 0
        self._first_ids: dict[int, int] = {}
        self._unshaped: dict[int, Tensor] = {}
        self._copied_by: dict[int, Op] = {}
        self._seen: dict[object, Op] = {}
        self._copies: dict[tuple[Array, int, Tiles], View] = {}
        self._free: dict[tuple[tuple[int, ...], int], Tiles] = {}
        self._sizes: dict[tuple[tuple[int, ...], int, Tiles], int] = {}
        self.lowered.inputs = [self.view(tensor).array for tensor in block.inputs]
        self.writable = {self.views[tensor].array for tensor in writable}

    def run(self, is_call: bool) -> Lowered:
        for position, op in enumerate(self.block.ops):
            self.position, kind = position, kind_of(op)
            if kind not in _REPEATABLE or not self._repeats(op):
                # Each kind of op has a method of its name.
                getattr(self, f"_{kind}", self._alone)(op)
        for tensor in self.block.outputs:
            view = self.view(tensor)
            wanted = self.free(tensor)
            if view.turned_by and view.tiles and (is_call or not view.array.maker):
                renamed = not view.array.maker or view.array.maker.role in ("matmul", "pallas")
                if not any(tile == wanted[0] if renamed else tile.lane == wanted[0].lane for tile in view.tiles):
                    view = self.copy(tensor, view, wanted, view.turned_by)
            if is_call and tensor.id in self._copied_by and not view.array.maker and view.array not in self.writable:
                # The compiler drops a copy, unless the result would then be the argument itself.
                view = self.copy(tensor, view, wanted, self._copied_by[tensor.id])
            view.array.is_result = True
            self.lowered.results.append(view.array)
        read = {array for work in self.lowered.works for array in work.inputs}.union(self.lowered.results)
        self.lowered.works = [work for work in self.lowered.works if work.role != "copy" or work.outputs[0] in read]
        return self.lowered

    def _repeats(self, op: Op) -> bool:
        inputs = tuple(self._first_ids.get(tensor.id, tensor.id) for tensor in op.inputs)
        key = op.primitive, inputs, op.outputs[0][1:] if op.outputs else None, *op.params.values()
        first = self._seen.setdefault(key, op)
        if first is op or op.bodies or len(first.outputs) != len(op.outputs):
            return False
        for ours, theirs in zip(op.outputs, first.outputs):
            self._first_ids[ours.id], self.views[ours.id] = theirs.id, self.views[theirs.id]
            self._unshaped[ours.id] = self._unshaped.get(theirs.id, theirs)
        return True

    def free(self, tensor: Tensor) -> Tiles:
        key = tensor.shape, tensor.bits
        if key not in self._free:
            self._free[key] = tiling.free_tiles(tensor, self.chip)[:1] if tensor.size else ()
        return self._free[key]

    def size(self, tensor: Tensor, tiles: Tiles) -> int:
        if tensor.on_host:
            return 0
        key = tensor.shape, tensor.bits, tiles[:1]
        if key not in self._sizes:
            self._sizes[key] = tiling.tiled_bytes(tensor, tiles, self.chip)
        return self._sizes[key]

    def view(self, tensor: Tensor) -> View:
        if tensor.id not in self.views:
            self.views[tensor.id] = View(Array(tensor, self.size(tensor, ())), self.free(tensor))
        return self.views[tensor.id]

    def add(
        self, op: Op, role: str, inputs: Sequence[View], tiles: Tiles | None = None, turned_by: Op | None = None
    ) -> Work:
        work = Work(op, role, self.position, tuple(view.array for view in inputs))
        for tensor in op.outputs:
            own = self.free(tensor) if tiles is None else tiles
            self.views[tensor.id] = View(Array(tensor, self.size(tensor, own), work), own, turned_by)
        work.outputs = tuple(self.views[tensor.id].array for tensor in op.outputs)
        self.lowered.works.append(work)
        return work

    def copy(self, tensor: Tensor, view: View, tiles: Tiles, cause: Op) -> View:
        key = view.array, tensor.id, tiles
        if key not in self._copies:
            work = Work(cause, "copy", self.position, (view.array,))
            work.outputs = (Array(tensor, self.size(tensor, tiles), work),)
            self.lowered.works.append(work)
            self._copies[key] = View(work.outputs[0], tiles, view.turned_by)
        return self._copies[key]

    def with_lane(self, tensor: Tensor, lanes: Sequence[int], reader: Op) -> View:
        """The tensor with one of these axes in the lanes, copied if it must be."""
        view = self.view(tensor)
        lanes = [axis for axis in lanes if tensor.shape[axis] > 1]
        if not view.tiles or not lanes or any(tile.lane in lanes for tile in view.tiles):
            return view
        return self.copy(tensor, view, tiling.free_tiles(tensor, self.chip, lanes)[:1], view.turned_by or reader)

    def inputs(self, op: Op) -> list[View]:
        return [self.view(tensor) for tensor in op.inputs]

    def _alone(self, op: Op) -> None:
        self.add(op, "alone", self.inputs(op))

    def _collective(self, op: Op) -> None:
        views = self.inputs(op)
        is_like = len(op.outputs) == 1 and len(op.inputs[0].shape) == len(op.outputs[0].shape)
        self.add(op, "alone", views, self._kept(views[0], op.outputs[0]) if is_like else None, views[0].turned_by)

    def _marker(self, op: Op) -> None:
        for before, after in zip(op.inputs, op.outputs):
            view = self.view(before)
            if before.on_host != after.on_host and after.shape:
                self.add(op._replace(inputs=(before,), outputs=(after,)), "transfer", [view])
                continue
            if op.primitive == "copy" and after.shape:
                self._copied_by[after.id] = op
            if op.primitive == "optimization_barrier" and view.array.maker and view.array.bytes:
                # What passes a barrier must exist in memory.
                self.lowered.works.append(Work(op, "barrier", self.position, (view.array,)))
            self.views[after.id] = view

    def _ref(self, op: Op) -> None:
        """A ref is an array that is updated in place, so each write gives its tensor a new view."""
        if not op.inputs:
            self.add(op, "fill", [], ())
            return
        ref, views = op.inputs[0], self.inputs(op)
        for value in op.outputs:
            if value.shape == ref.shape:
                self.views[value.id] = views[0]
            elif value.id in self.last_read:
                self.add(op, "slice", views[:1])
        if op.primitive in ("swap", "addupdate"):
            self.add(op._replace(outputs=(ref,)), "update", views, views[0].tiles[:1] or None)

    def _transpose(self, op: Op) -> None:
        view = self.view(op.inputs[0])
        places = {old: new for new, old in enumerate(op.params["permutation"])}
        self.views[op.outputs[0].id] = View(view.array, tiling.moved(view.tiles, places), op)

    def _reshape(self, op: Op) -> None:
        before, after = self._unshaped.get(op.inputs[0].id, op.inputs[0]), op.outputs[0]
        view, self._unshaped[after.id] = self.view(before), before
        tiles = tiling.reshaped(view.tiles, before, after, self.chip) if before.size > 1 else ()
        if view.tiles and not tiles and before.size > 1:
            copied = self.copy(after, view, tiling.tile_after_copy(before, after, self.chip), op)
            self.views[after.id] = copied._replace(turned_by=op)
        else:
            only_adds_axes = len(tiling.long_axes(before.shape)) == len(tiling.long_axes(after.shape))
            self.views[after.id] = View(view.array, tiles, view.turned_by if only_adds_axes else op)

    def _broadcast(self, op: Op) -> None:
        if op.inputs and op.inputs[0].size == op.outputs[0].size > 1:
            self._reshape(op)
        else:
            self.add(op, "fill", self.inputs(op), ())

    def _elementwise(self, op: Op) -> None:
        views, shape = self.inputs(op), op.outputs[0].shape
        full = [index for index, tensor in enumerate(op.inputs) if tensor.shape == shape and views[index].tiles]
        if not full:
            self.add(op, "map", views, ())
            return
        # A matmul takes the layout of whatever it is combined with, and a turned array yields to a plain one.
        lead = views[min(full, key=lambda index: (len(views[index].tiles) > 1, views[index].turned_by is not None))]
        shared = tuple(tile for tile in lead.tiles if all(tile in views[index].tiles for index in full))
        tiles = shared or lead.tiles[:1]
        for index in full:
            if views[index].turned_by and all(tile.lane != tiles[0].lane for tile in views[index].tiles):
                views[index] = self.with_lane(op.inputs[index], [tiles[0].lane], op)
        out = self.add(op, "map", views, tiles, lead.turned_by).outputs[0]
        if lead.array.is_image and lead.array.tensor.shape == shape:
            out.bytes, out.is_image = lead.array.bytes * out.tensor.bits // lead.array.tensor.bits, True

    def _random(self, op: Op) -> None:
        if primitive_of(op).fuses_as == "view":
            self.views[op.outputs[0].id] = View(self.view(op.inputs[0]).array, self.free(op.outputs[0]))
            return
        generated_apart = op.params.get("generator", "fry") != "fry" or primitive_of(op).fuses_as == "alone"
        self.add(op, "alone" if generated_apart else "map", self.inputs(op), ())

    def _reduction(self, op: Op) -> None:
        is_plain = primitive_of(op).fuses_as == "reduce"
        views = self._reduced(op)
        tiles = self._kept(views[0], op.outputs[0]) if "window_dimensions" in op.params else None
        work = self.add(op, "reduce" if is_plain else "window" if tiles else "alone", views, tiles)
        if is_plain and views[0].tiles and op.outputs[0].size > 1:
            work.crosses_lanes = all(tile.lane in op.params.get("axes", ()) for tile in views[0].tiles)

    def _reduced(self, op: Op) -> list[View]:
        """The inputs. A sum of everything needs no reshape before it."""
        is_total = op.outputs[0].size == 1
        return [self.view(self._unshaped.get(tensor.id, tensor) if is_total else tensor) for tensor in op.inputs]

    def _kept(self, view: View, out: Tensor) -> Tiles:
        """The view's tiles, for a part of it."""
        axes = tiling.long_axes(out.shape)
        return tiling.moved(view.tiles, dict(zip(axes, axes))) or self.free(out)

    def _slice(self, op: Op) -> None:
        views = self.inputs(op)
        if op.primitive in ("split", "unstack"):
            for tensor in op.outputs:
                tiles = self._kept(views[0], tensor)[:1] if op.primitive == "split" else None
                self.add(op._replace(outputs=(tensor,)), "slice", views, tiles)
            return
        tiled = set((views[0].tiles or ((),))[0])
        strides = op.params.get("strides") or [1 + gap for _, _, gap in op.params.get("padding_config", ())]
        skips = any(stride > 1 and axis in tiled for axis, stride in enumerate(strides))
        role = "copy" if skips else primitive_of(op).fuses_as or "slice"
        self.add(op, role if views[0].tiles else "map", views, self._kept(views[0], op.outputs[0]), views[0].turned_by)

    def _concatenate(self, op: Op) -> None:
        views, out = self.inputs(op), op.outputs[0]
        axis = op.params.get("dimension", op.params.get("axis", 0))
        lead = max(views, key=lambda view: bool(view.tiles) * view.array.bytes)
        if op.primitive == "stack":
            tiles = tiling.moved(lead.tiles[:1], {old: old + (old >= axis) for old in range(len(out.shape))})
            tiles = tiles if tiles and tiles[0].sublane is not None else self.free(out)
        else:
            tiles = self._kept(lead, out)
        self.add(op, "join" if len(views) <= _MOST_FUSED_PIECES else "copy", views, tiles)

    def _matmul(self, op: Op) -> None:
        if has_trait(op, "convolution"):
            self._convolution(op)
            return
        _, batched = op.params["dimension_numbers"]
        views = self._reduced(op)
        if is_dot_on_vector_unit(op):
            self.add(op, "reduce" if op.outputs[0].size < max(t.size for t in op.inputs) else "map", views)
            return
        for index, (operand, batch) in enumerate(zip(op.inputs, batched)):
            views[index] = self.with_lane(operand, [a for a in range(len(operand.shape)) if a not in batch], op)
        self.add(op, "matmul", views, tiling.product_tiles(op, self.chip))

    def _convolution(self, op: Op) -> None:
        (image, _), out = op.inputs, op.outputs[0]
        image_axes, _, out_axes = op.params["dimension_numbers"]
        views = self.inputs(op)
        if not image.size or not out.size:
            self.add(op, "matmul", views)
            return
        tiles, size = tiling.image_tiles(image, image_axes, self.chip)
        is_ready = not views[0].tiles or any(set(tile) == set(tiles[0]) for tile in views[0].tiles)
        # An argument has its own layout, so transposing it for a convolution is a copy.
        must_move = size > 1.1 * views[0].array.bytes or (views[0].turned_by and not views[0].array.maker)
        if tiling.is_image(image, image_axes) and not is_ready and must_move:
            views[0] = self.copy(image, views[0], tiles[:1], op)
            views[0].array.bytes = size
        if tiling.is_image(out, out_axes):
            tiles, size = tiling.image_tiles(out, out_axes, self.chip)
            result = self.add(op, "matmul", views, tiles[:1]).outputs[0]
            result.bytes, result.is_image = size, True
        else:
            self.add(op, "matmul", views)

    def _gather(self, op: Op) -> None:
        if is_slice(op) or is_select(op):
            self.add(op, "slice" if is_slice(op) else "map", self.inputs(op))
            return
        out = op.outputs[0]
        table = self.with_lane(op.inputs[0], row_axes(op), op)
        rows = tiling.free_tiles(out, self.chip, op.params["offset_dims"][-1:])[:1] if out.size else ()
        self.add(op, "alone", [table, *self.inputs(op)[1:]], rows)

    def _scatter(self, op: Op) -> None:
        operand, views = op.inputs[0], self.inputs(op)
        maker = views[0].array.maker
        if is_indexed(op) and maker and maker.role == "fill" and is_select(op):
            self.add(op, "map", views, ())
            return
        if is_indexed(op) and not is_slice(op):
            views[0] = self.with_lane(operand, row_axes(op), op)
            views[2] = self.with_lane(op.inputs[2], op.params["update_window_dims"] if row_axes(op) else (), op)
        tiles = views[0].tiles[:1] or tiling.free_tiles(operand, self.chip, row_axes(op))[:1]
        is_ours = views[0].array.maker or views[0].array in self.writable
        is_shared = self.last_read[operand.id] > self.position and not (maker and maker.role == "fill")
        if not is_ours or is_shared:
            views[0] = self.copy(operand, views[0], tiles, op)
        self.add(op, "update", views, tiles, views[0].turned_by or (op if tiles != self.free(operand) else None))

    def _pallas(self, op: Op) -> None:
        kernel, views = kernel_of(op), self.inputs(op)
        assert kernel
        pinned = {window.operand for window in pinned_windows(kernel)}
        for index, tensor in enumerate(op.inputs):
            if index in pinned:
                views[index] = self._pinned(tensor, op)
        for index, _ in kernel.aliases:
            tensor, view = op.inputs[index], views[index]
            is_ours = view.array.maker or view.array in self.writable
            if view is self.view(tensor) and (not is_ours or self.last_read[tensor.id] > self.position):
                views[index] = self.copy(tensor, view, view.tiles[:1], op)
        for index, array in enumerate(self.add(op, "pallas", views).outputs, len(op.inputs)):
            if index in pinned and (tiles := pinned_tiles(array.tensor, self.chip)) != self.free(array.tensor):
                array.bytes, self.views[array.tensor.id] = self.size(array.tensor, tiles), View(array, tiles, op)

    def _pinned(self, tensor: Tensor, call: Op) -> View:
        """The tensor as a Pallas kernel reads it. A matmul or a broadcast can write it so, and the rest is copied."""
        view, tiles = self.view(tensor), pinned_tiles(tensor, self.chip)
        if tiles and view.tiles and tiles[0] not in view.tiles:
            return self.copy(tensor, view, tiles, (tiles == self.free(tensor) and view.turned_by) or call)
        if view.array.maker and view.array.tensor.size == tensor.size:
            view.array.bytes = max(view.array.bytes, self.size(tensor, tiles))
        return view
