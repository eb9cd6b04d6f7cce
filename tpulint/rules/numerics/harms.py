"""What the rules on numerics share: one problem for each line that rounds, and where its harm shows."""

from collections.abc import Iterable

from tpulint.cost.numerics.rounding import Harm, Rounding
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.program import Frame, Op
from tpulint.rules.base import Subject

ON_MXU = "pass `precision='highest'`, since at the default a TPU multiplies f32 as bf16, which a CPU does not show"
_USES = {
    "angle": "taken as an angle here",
    "comparison": "compared here",
    "distance": "subtracted here",
    "index": "used as an index here",
    "softmax": "part of a softmax here",
    "other": "used here",
}


def worst_by_line(subject: Subject, code: str, harms: Iterable[Harm]) -> list[tuple[Op, Harm]]:
    """Each with the op that rounds."""
    silenced = subject.silenced(code)
    placed = [(harm.rounding.op, harm) for harm in harms if harm.rounding.op and not (harm.op and silenced(harm.op))]
    lines = subject.by_line(code, placed, lambda each: each[0])
    return [max(line, key=lambda each: (each[1].use != "other", each[1].error)) for line in lines]


def where_it_shows(subject: Subject, harm: Harm) -> list[tuple[Frame | None, str]]:
    made = [(frame, "made here") for frame in subject.program.made_at.get(harm.rounding.tensor.id, ())[:1]]
    is_elsewhere = harm.op and harm.op.frames and line_of(harm.op) != line_of(harm.rounding.op)
    return [*made, *[(frame_of(harm.op), _USES[harm.use])] * bool(is_elsewhere)]


def rounded_array(subject: Subject, rounding: Rounding) -> str:
    argument = subject.program.arguments.get(rounding.tensor.id)
    return f"`{argument.name}`, {rounding.tensor}" if argument and argument.name else str(rounding.tensor)
