"""Notes on each matmul which of its sizes are a device's share of a larger one."""

from tpulint.ir.matmul import ROLES, matmul_of, role_axes
from tpulint.ir.primitives import kind_of
from tpulint.ir.program import Block, Op, Split
from tpulint.sharding.mesh import Layout, axes_of, layout_of, shard_shape


def splits_of(op: Op, layouts: list[Layout]) -> tuple[tuple[str, Split], ...]:
    """By role."""
    whole, found = matmul_of(op), []
    for role, (operand, axes) in zip(ROLES, role_axes(op)):
        if parts := [part for axis in axes for part in layouts[operand][axis]]:
            found.append((role, Split(whole.size(role), axes_of(parts))))
    return tuple(found)


def manual_splits(body: Block, shard_map: Op) -> Block:
    """Inside a `shard_map`, a size is known for a share only by being that of a split input."""
    known: dict[int, Split] = {}
    unsplit: set[int] = set()
    for tensor, spec in zip(shard_map.inputs, shard_map.params["in_specs"]):
        layout = layout_of(spec)
        for whole, size, parts in zip(tensor.shape, shard_shape(tensor.shape, layout), layout):
            if parts:
                known.setdefault(size, Split(whole, axes_of(parts)))
            else:
                unsplit.add(size)
    return _marked(body, {size: split for size, split in known.items() if size not in unsplit and size > 1})


def _marked(block: Block, known: dict[int, Split]) -> Block:
    def marked(op: Op) -> Op:
        if kind_of(op) != "matmul":
            return op._replace(bodies=tuple(_marked(body, known) for body in op.bodies)) if op.bodies else op
        sizes = ((role, matmul_of(op).size(role)) for role in ROLES)
        splits = tuple((role, known[size]) for role, size in sizes if size in known)
        return op._replace(params={**op.params, "splits": splits})

    return block._replace(ops=tuple(map(marked, block.ops)))
