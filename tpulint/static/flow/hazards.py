"""Reports a shape or a branch that depends on the data."""

import ast

from tpulint.static.flow.faults import Fault
from tpulint.static.flow.loops import Cause
from tpulint.static.flow.values import Data, Traced
from tpulint.static.flow.walk import Walk

# These are at fault on any array, whereas a size or a branch is sound if the value turns out to be static.
_ARRAYS_ONLY = ("mask", "nonzero", "unique", "bincount")


def needs_concrete(walk: Walk, node: ast.expr | ast.stmt, form: str, data: Data) -> None:
    """`node` cannot be traced unless the content of `data` is known."""
    trace = walk.trace
    if not trace or not data.traced:
        return
    unsure, guarded = data.traced is Traced.MAYBE, walk.guards > trace.guards
    if form in _ARRAYS_ONLY or not (unsure or guarded):
        fault = Fault("traced_shape", walk.place(node), form, origin=trace.place, doubt="slight" if unsure else "")
        walk.results.faults.append(fault.doubted() if guarded else fault)


def selects_by_content(walk: Walk, node: ast.expr | ast.stmt, form: str, by: Data, on_device: bool) -> Cause | None:
    """`node` keeps as many elements as the content of `by` says. Returns how its shape varies, if unreported."""
    if walk.trace:
        needs_concrete(walk, node, form, by)
        return None
    cause = Cause("mask", walk.place(node), by.loops)
    during = walk.pass_of(cause)
    if during and on_device:
        walk.on_device()
        fault = Fault("eager_shape", cause.place, form, passes=during.loop.count)
        during.faults.append(fault if walk.always(during) else fault.doubted())
        return None
    return cause if by.loops else None


def runs_eagerly(walk: Walk, node: ast.expr | ast.stmt, varies: Cause | None) -> None:
    """An op outside jit is compiled for each shape too."""
    walk.on_device()
    during = None if walk.trace else walk.pass_of(varies)
    if not varies or not during or varies.form == "ragged" or varies.bucketed:
        return
    if not during.loop.sweep and walk.always(during):
        place = walk.place(node)
        during.faults.append(Fault("varying_operand", place, varies.form, "", varies.place, passes=during.loop.count))
