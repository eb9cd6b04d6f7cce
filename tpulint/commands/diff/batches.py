"""Tells how much more data a call takes than it did, so that a larger batch is not taken for a slower step."""

from collections import Counter

from tpulint.diagnostics.findings import TargetSummary

_ROUNDING = 1.01


def batch_growth(before: TargetSummary, after: TargetSummary) -> float:
    old, new = (Counter(each.itemised.inputs if each.itemised else ()) for each in (before, after))
    if old == new and (before.matmul_flops, before.mesh) == (after.matmul_flops, after.mesh):
        # The same work on the same arguments, however a refactor changed the way in which they are counted.
        return 1.0
    if before.examples and after.examples:
        return after.examples / before.examples
    # With no weights to tell the batch by, it is the first axis, if nothing else changed in any argument.
    gone, come = (sorted((one - other).elements(), key=lambda s: (s[1:], s)) for one, other in ((old, new), (new, old)))
    if len(gone) != len(come) or not all(was and now and was[0] and was[1:] == now[1:] for was, now in zip(gone, come)):
        return 1.0
    ratios = {now[0] / was[0] for was, now in zip(gone, come)}
    return (ratios.pop() or 1.0) if len(ratios) == 1 else 1.0


def is_only_larger(before: TargetSummary, after: TargetSummary, growth: float) -> bool:
    """Whether each example of a larger batch takes the same ops on the same chip, and no more FLOPs or bytes."""
    kinds = [(each.itemised and each.itemised.structure, each.chip, each.slice, each.mesh) for each in (before, after)]
    old, new = ([each.padded_matmul_flops or 0, *(each.op_bytes or {}).values()] for each in (before, after))
    return growth > 1 and kinds[0] == kinds[1] and all(now <= was * growth * _ROUNDING for was, now in zip(old, new))
