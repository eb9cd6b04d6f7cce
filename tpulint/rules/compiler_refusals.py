"""With `--compile`, lets the compiler overrule the rules that foresee its refusals."""

from collections.abc import Iterable
from dataclasses import replace

from tpulint.base.units import memory
from tpulint.compiler import refusals
from tpulint.diagnostics.impact import Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of, line_of
from tpulint.rules.base import Subject


def overruled(foreseen: Iterable[Problem], subject: Subject, code: str, kind: str, remedy: str) -> list[Problem]:
    """`kind` is that of the refusals which the rule answers for, and `remedy` is for one that it did not foresee.

    The compiler stops at its first refusal, so the others that were foreseen stand as estimates.
    """
    if subject.compiled and subject.compiled.executable:
        return []
    problems, refusal = list(foreseen), subject.compiled.refusal if subject.compiled else None
    if not refusal or kind != ("kernel vmem" if refusal.kind == "vmem" and refusal.in_kernel else refusal.kind):
        return problems
    told = _told(subject, refusal, remedy)
    alike = [each for each in problems if not refusal.op or line_of(refusal.op) in _lines(each)]
    if not alike or (len(alike) > 1 and not refusal.op):
        return problems if refusal.op and subject.silenced(code)(refusal.op) else [*problems, told]
    first = alike[0]
    # The rule knows the cause and the remedy better, but the sizes must be the compiler's.
    message = first.message if first.impact == told.impact and not refusal.needed_bytes else told.message
    cost = {**first.cost, **told.cost}
    confirmed = replace(first, impact=told.impact, message=message, detail=told.detail, cost=cost, basis="compiler")
    return [confirmed if each is first else each for each in problems]


def _lines(problem: Problem) -> set[tuple[str, int]]:
    return {place[:2] for place in (problem.place, *(frame for frame, _ in problem.related)) if place}


def _told(subject: Subject, refusal: refusals.Refusal, remedy: str) -> Problem:
    op, needed, allowed = refusal.op, refusal.needed_bytes, refusal.allowed_bytes
    what = "this Pallas kernel" if refusal.in_kernel else f"`{op.primitive}`" if op else "this call"
    message = f"the compiler for {subject.chip.name} refuses {what}"
    detail = f"the call will not compile; the compiler says: {refusal.words}"
    cost: dict[str, object] = {"compiler_says": refusal.words}
    if needed and allowed:
        message = f"{what} needs {memory(needed)} of {refusal.space}, and may use {memory(allowed)}"
        detail = "the call will not compile"
        cost |= {"needed_bytes": needed, "allowed_bytes": allowed}
    return Problem(
        frame_of(op),
        message,
        remedy,
        Refusal(),
        label=", ".join(map(str, op.inputs[:3])) if op else "",
        detail=detail,
        cost=cost,
        holds_at_any_size=refusal.kind == "unsupported",
        basis="compiler",
    )
