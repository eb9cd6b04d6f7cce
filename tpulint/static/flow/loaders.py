"""Tracks the jax ops that a data loader runs eagerly."""

import ast
import re
from collections.abc import Iterable

from tpulint.static.flow.faults import Fault, Place
from tpulint.static.flow.values import Preparation, Value, within
from tpulint.static.flow.walk import Walk

YIELDS = re.compile("yield")
PER_EXAMPLE_METHODS = ("__getitem__", "map", "random_map")
COLLATOR = re.compile("(?i)collat")
_LOADER_NAME = re.compile(r"batch|load|collat|preprocess|augment|data|^__next__$|^__getitem__$")
_MOST_OPS = 6


def preparation(
    walk: Walk, node: ast.expr | ast.stmt, operands: Iterable[Value], *, transfer: bool = False
) -> Preparation | None:
    """The history of the result of an eager op. Sending a whole batch to the device is no work."""
    if walk.trace or not walk.passes:
        return None
    inputs = list(within(operands, 1))
    earlier = [data.prepared for data in inputs if data.prepared]
    if any(data.step for data in inputs) or not (earlier or _in_loader(walk)):
        return None
    ops = [op for each in earlier for op in each.ops]
    from_host = any(data.kind == "numpy" for data in inputs) or any(each.from_host for each in earlier)
    # A list of unknown length, of arrays that are made or sent one at a time.
    rows = [data.element for data in inputs if data.kind == "list" and data.element is not None]
    per_example = any(row.prepared or (row.kind != "device" and not transfer) for row in within(rows, 0))
    if per_example or (not transfer and _in_loader(walk)):
        ops.append(walk.place(node))
    per_example |= any(each.per_example for each in earlier)
    return Preparation(tuple(dict.fromkeys(ops))[:_MOST_OPS], from_host or transfer, per_example)


def _in_loader(walk: Walk) -> bool:
    if any(each.loop.is_worker for each in walk.passes):
        return True
    functions = (activation.function for activation in walk.stack[1:])
    # The function that holds the training loop is no loader, whatever its name.
    stepping = max((at + 1 for at, each in enumerate(walk.passes) if each.has_step), default=0)
    return any(
        function
        and activation.passes >= stepping
        and (
            (activation.passes and _LOADER_NAME.search(function.name))
            or (activation.passes < len(walk.passes) and function.scope.module.mentions(YIELDS, function.node))
        )
        for function, activation in zip(functions, walk.stack[1:])
    )


def loader_fault(batch: Iterable[Value], step: Place | None = None, *, in_worker: bool = False) -> Fault | None:
    """`in_worker` is for code that a loader library calls, which should never touch the device."""
    found = [data.prepared for data in within(batch) if data.prepared and data.prepared.ops]
    if not found or not (in_worker or any(each.from_host for each in found)):
        return None
    first, *others = dict.fromkeys(op for each in found for op in each.ops)
    per_example = any(each.per_example for each in found)
    fault = Fault("loader", first, "example" if per_example else "batch", origin=step, others=tuple(others))
    return fault.doubted(not (in_worker or per_example or others))
