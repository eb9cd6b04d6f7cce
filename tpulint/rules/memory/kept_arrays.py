import ast
import math
from collections.abc import Iterator

from tpulint.base.units import memory, plural
from tpulint.diagnostics.impact import Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.ir.program import Frame
from tpulint.protocol.observations import Kept
from tpulint.rules.base import Rule, Run
from tpulint.source.syntax import frame_of, root_name

_SOON, _SOME_DAY = 1000, 100_000
"""In steps, until HBM is full."""
_ADDING = ("append", "appendleft", "extend", "insert", "update", "add")


def check_run(run: Run) -> Iterator[Problem]:
    if not run.tally.kept or not run.chip:
        return
    peak = max((timeline.memory.peak_bytes for timeline, _ in run.timelines), default=0)
    # A step that does not fit by itself is a TPU501.
    if (free := run.chip.usable_hbm_bytes - peak) <= 0:
        return
    yield from filter(None, (_pile(kept, free, run) for kept in run.tally.kept if kept.steps))
    piles = {(kept.frame.function, kept.name) for kept in run.tally.kept if kept.steps}
    left = [kept for kept in run.tally.kept if (kept.frame.function, kept.name) not in piles]
    if left and (size := sum(kept.bytes for kept in left)) >= min(free, _least_bytes(run)):
        largest = max(left, key=lambda kept: kept.bytes)
        yield _problem(
            largest,
            run,
            f"{memory(size)} that is not sharded stays on one device, where the step leaves {memory(free)} free",
            f"make it under `jax.jit(..., out_shardings=...)`, or `del {largest.name}` once it is sharded",
            "that still fits" * (size <= free),
        )


def _least_bytes(run: Run) -> float:
    return run.thresholds.memory_share * run.chip.usable_hbm_bytes if run.chip else math.inf


def _pile(kept: Kept, free: float, run: Run) -> Problem | None:
    calls = next(each.total for each in run.tally.calls if each.site == kept.step)
    size = max(kept.bytes, kept.growth * (calls - 1))
    until_full = math.ceil(free / kept.growth) if kept.growth else math.inf
    is_large, goes_on = size >= min(free, _least_bytes(run)), bool(run.tally.ending)
    if not is_large and until_full > (_SOME_DAY if goes_on else _SOON):
        return None
    fills = (
        f"{memory(kept.growth)} for each step, which fills HBM after {plural(int(until_full), 'step')}"
        if kept.growth
        else memory(size)
    )
    is_grave = size > free or (kept.growth and is_large) or (goes_on and until_full <= _SOON)
    return _problem(
        kept,
        run,
        f"`{kept.name}` keeps the steps' results on the device: {fills}",
        "keep only what you need of them, such as a running sum, or move them to the host with `jax.device_get`",
        "" if is_grave else f"it held only {memory(size)} in this run",
    )


def _problem(kept: Kept, run: Run, message: str, remedy: str, caveat: str) -> Problem:
    place, step = _written_at(kept, run), kept.step.frames[0]
    return Problem(
        place,
        message,
        remedy,
        Refusal(is_certain=False),
        label=f"`{kept.name}` holds {memory(kept.bytes)}" + f" after {plural(kept.steps, 'step')}" * bool(kept.steps),
        cost={"reason": "pile" if kept.steps else "unsharded", "bytes": kept.bytes, "bytes_per_step": kept.growth},
        related=[(step, "the step")] * (step[:2] != place[:2]),
        caveat=caveat,
    )


def _written_at(kept: Kept, run: Run) -> Frame:
    """The nearest statement that adds to the variable, for a pile, or else that assigns it."""

    def writes(node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            is_adding = isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING
            return bool(kept.steps) and is_adding and root_name(node.func) == kept.name
        return isinstance(getattr(node, "ctx", None), ast.Store) and root_name(node) == kept.name

    found = [node for node in run.sources.text(kept.frame.path).nodes if isinstance(node, ast.expr) and writes(node)]

    def distance(node: ast.expr) -> tuple[bool, int]:
        return bool(kept.steps) and isinstance(node, ast.Name), abs(node.lineno - kept.frame.line)

    return frame_of(kept.frame.path, min(found, key=distance)) if found else kept.frame


RULE = Rule("TPU504", "kept-arrays", "Arrays that the script keeps crowd the step out of HBM", check_run=check_run)
