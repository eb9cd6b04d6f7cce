"""What the rules on dtypes and precision share: when a saving is worth a warning, and how to word it."""

from collections.abc import Callable, Iterable, Sequence

from tpulint.base.units import duration, percent
from tpulint.cost.timeline import Timeline
from tpulint.cost.what_if import Saving
from tpulint.diagnostics.findings import Related, Severity
from tpulint.ir.program import Op
from tpulint.rules.base import Subject, unless_guessed
from tpulint.source.choices import Setting, settings_of

NOTE_FROM = 0.1
"""Of the threshold."""
_MOST_RELATED = 5


def judged(subject: Subject, timeline: Timeline, share: float, message: str, excuse: str = "") -> tuple[Severity, str]:
    limits = subject.thresholds
    if share < limits.dtype_share:
        excuse = f"cheap, at under {percent(limits.dtype_share)} of the call"
    elif timeline.seconds < limits.dtype_microseconds * 1e-6:
        excuse = f"cheap, since the whole call takes about {duration(timeline.seconds)}"
    return ("note", f"{message}; {excuse}") if excuse else unless_guessed(subject, "warning", message)


def time_saved(saving: Saving, timeline: Timeline) -> str:
    left_out = f", leaving out {', '.join(timeline.unpriced)}" if timeline.unpriced else ""
    return f"about {duration(saving.seconds)} of {duration(timeline.seconds)} ({percent(saving.time_share)}{left_out})"


def figures(saving: Saving) -> dict[str, float]:
    return {f"saved_{name}": value for name, value in saving._asdict().items()}


def operands(op: Op) -> str:
    return " @ ".join(map(str, op.inputs[:2]))


def other_lines(subject: Subject, ops: Sequence[Op], describe: Callable[[Op], str]) -> tuple[Related, ...]:
    return tuple(subject.related(op.frames[0], describe(op)) for op in ops[:_MOST_RELATED] if op.frames)


def settings_near(subject: Subject, option: str, ops: Iterable[Op]) -> list[Setting]:
    """In the target's file, and in those that these ops come from."""
    paths = dict.fromkeys((subject.trace.path, *(frame.path for op in ops for frame in op.frames)))
    return [setting for path in paths for setting in settings_of(option, path, subject.sources.text(path))]
