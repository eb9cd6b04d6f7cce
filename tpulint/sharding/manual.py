"""A `shard_map` is manual over some mesh axes. Over any others, the compiler still splits its body."""

from tpulint.ir.program import Op, Spec, Tensor
from tpulint.sharding.factors import Factors, letters
from tpulint.sharding.mesh import layout_of, ways


def is_manual(op: Op) -> bool:
    """Whether its body is one device's already."""
    return op.primitive == "shard_map" and not op.params["auto_axes"]


def boundary_factors(inner: Tensor, spec: Spec) -> Factors:
    """From an array outside to the body's share of it: each dimension is its manual part, and then the rest."""
    rank, manual = len(inner.shape), [ways(parts) for parts in layout_of(spec)]
    outer = tuple((rank + axis,) * (manual[axis] > 1) + (axis,) for axis in range(rank))
    return Factors((outer,), (letters(rank),), sizes=(*inner.shape, *manual))
