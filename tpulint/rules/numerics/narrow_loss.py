from collections.abc import Iterator

from tpulint.cost.numerics.floats import exact_up_to
from tpulint.diagnostics.impact import WrongResult
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Subject
from tpulint.rules.numerics.statistics import Statistics


def check(subject: Subject) -> Iterator[Problem]:
    found = Statistics(subject.program).log_softmaxes()
    for line in subject.by_line(RULE.code, found, lambda each: each[0]):
        op, result, classes = max(line, key=lambda each: ("jvp(" in each[0].module, each[2]))
        dtype = result.dtype
        yield Problem(
            frame_of(op),
            f"a log-softmax over {classes:,} classes is taken in {dtype}",
            "cast the logits with `.astype(jnp.float32)` first",
            WrongResult(),
            occurrences=len(line),
            label=f"of {op.inputs[0]._replace(dtype=dtype)}",
            detail=f"a loss under 1/{exact_up_to(dtype)} reads as 0, and the gradient of a confident example is skewed",
            cost={"dtype": dtype, "classes": classes},
            related=[(frame, "called from here") for frame in op.frames[1:2]],
            caveat="no gradient is taken through it" * ("jvp(" not in op.module),
            holds_at_any_size=True,
        )


RULE = Rule("TPU904", "narrow-loss", "A cross-entropy is taken in a 16-bit float", check)
