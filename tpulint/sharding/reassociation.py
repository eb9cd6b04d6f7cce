"""The compiler adds up the devices' terms of several sums first, and then sends them once."""

from collections import Counter

from tpulint.ir.program import Block, Op, Tensor

_SUMS = ("psum", "reduce_scatter")


def merge_sums(block: Block) -> Block:
    reads = Counter(tensor.id for op in block.ops for tensor in op.inputs) + Counter(t.id for t in block.outputs)
    makers: dict[int, Op] = {}
    kept: dict[int, Op] = {}

    def sent(tensor: Tensor) -> list[Op]:
        """The collective that only this array needs, and the renamings after it."""
        op = makers.get(tensor.id)
        if op is None or reads[tensor.id] > 1:
            return []
        if op.primitive == "copy" and len(op.inputs) == 1:
            return [*earlier, op] if (earlier := sent(op.inputs[0])) else []
        return [op] if op.primitive in _SUMS and op.params.get("implied") else []

    for op in block.ops:
        chains = [sent(tensor) for tensor in op.inputs] if op.primitive in ("add", "add_any") else []
        kinds = {(c[0].primitive, c[0].params["mesh_axes"], c[0].inputs[0].shape) if c else None for c in chains}
        if len(kinds) == 1 and None not in kinds and op.inputs[0].shape == op.inputs[1].shape:
            for each in (*chains[0], *chains[1]):
                del kept[id(each)]
            first = chains[0][0]
            terms = first.inputs[0]._replace(id=first.outputs[0].id)
            added = op._replace(inputs=tuple(chain[0].inputs[0] for chain in chains), outputs=(terms,))
            kept[id(added)], op = added, first._replace(inputs=(terms,), outputs=op.outputs)
        kept[id(op)] = op
        makers.update((tensor.id, op) for tensor in op.outputs)
    return block._replace(ops=tuple(kept.values()))
