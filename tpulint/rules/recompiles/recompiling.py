"""What the rules on recompiles have in common."""

from typing import Any

from tpulint.base.units import plural
from tpulint.diagnostics.impact import Compiles
from tpulint.diagnostics.problem import Problem
from tpulint.protocol.observations import EagerOps
from tpulint.rules.recompiles.causes import Recompile, Recompiles
from tpulint.rules.source_faults import problem_of
from tpulint.static.flow.faults import Fault

_MOST_SHOWN, _MOST_LISTED = 3, 100
_BUCKETS = "round the size up to one of a few buckets, such as multiples of 128, and mask the padding"
# By cause: how the shape varies, what happens at its origin, and the cure.
VARIATIONS = {
    "counter": (
        "changes with the loop",
        "the size comes from here",
        "keep the largest shape and mask the rest, or take a fixed window with lax.dynamic_slice_in_dim",
    ),
    "data": ("follows the data", "the size comes from here", _BUCKETS),
    "random": ("is drawn at random", "the size comes from here", _BUCKETS),
    "longest": ("follows the longest item of each batch", "the longest is taken here", _BUCKETS),
    "mask": ("follows a selection from the data", "selected here", "pass the whole array and the mask, or pad"),
    "grown": (
        "grows on each pass",
        "it grows here",
        "allocate the full size once, and write into it with x.at[i].set(...) or lax.dynamic_update_slice",
    ),
    "appended": (
        "grows on each pass",
        "it grows here",
        "keep an array of the full size, write into it with x.at[i].set(...), and mask the rest",
    ),
}
SIZED_BY_DATA = ("mask", "data")


def source_compiles(fault: Fault) -> str:
    return f"up to {plural(fault.passes, 'compile')}" if fault.passes else "up to one compile for each pass"


def _in_words(recompile: Recompile) -> str:
    first, *others = recompile.changes
    change = f"{first}{f' (and {len(others)} more)' if others else ''}" if first.before else ""
    return f"call {recompile.call:,}" + (f", {change}" if change else "")


def recompile_problem(
    recompiles: Recompiles, cause: str, remedy: str, *, may_be_meant: bool = True, caveat: str = "", **cost: Any
) -> Problem:
    site, each = recompiles.calls.site, recompiles.each
    callers = [frame for frame in site.frames[1:] if frame.function != "<module>"]
    related = [(site.definition, "compiled each time"), *((frame, "called from here") for frame in callers[:1])]
    shown = "; ".join(map(_in_words, each[:_MOST_SHOWN]))
    more = f"; and {len(each) - _MOST_SHOWN:,} more" if len(each) > _MOST_SHOWN else ""
    return Problem(
        site.frames[0],
        f"{site.function} compiled {len(each) + 1:,} times: {cause}",
        remedy,
        Compiles(len(each), may_be_meant),
        target=site.function,
        occurrences=len(each),
        label=f"{plural(len(each), 'recompile')} in {plural(recompiles.calls.total, 'call')}",
        detail=shown + more,
        related=[(at, text) for at, text in related if at and at[:2] != site.frames[0][:2]],
        cost={
            "cause": recompiles.kind,
            "compiles": len(each) + 1,
            "calls": recompiles.calls.total,
            "changes": [
                {"call": recompile.call, "argument": change.name, "from": change.before, "to": change.after}
                for recompile in each[:_MOST_LISTED]
                for change in recompile.changes[:_MOST_SHOWN]
            ],
            **cost,
        },
        cause=(site.frames[0], site.function, recompiles.kind),
        caveat=caveat,
    )


def eager_problem(line: EagerOps) -> Problem:
    cause = "its shape depends on the data" if line.sized_by_data else "its shape keeps changing"
    return Problem(
        line.frame,
        f"an op outside jit compiled {line.shapes:,} times: {cause}",
        "keep the shape fixed and mask with jnp.where, or do this on the host with NumPy",
        Compiles(line.shapes - 1),
        occurrences=line.shapes - 1,
        label=f"{line.shapes:,} shapes in {plural(line.total, 'call')}",
        detail="jax compiles even a single op once for each shape",
        cost={"cause": "shape", "compiles": line.shapes, "calls": line.total},
    )


def eager_source_problem(fault: Fault) -> Problem:
    how, origin, cure = VARIATIONS[fault.form]
    message = f"the shape in this eager op {how}, and each new shape compiles again"
    return problem_of(fault, message, cure, Compiles(), origin, detail=f"for each op, {source_compiles(fault)}")
