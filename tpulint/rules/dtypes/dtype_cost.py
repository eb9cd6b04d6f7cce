"""What the rules on dtypes and precision share."""

from collections.abc import Callable, Iterable, Sequence

from tpulint.cost.timeline import Timeline
from tpulint.cost.what_if import Repricing
from tpulint.diagnostics.problem import Measure, measure
from tpulint.ir.program import Frame, Op
from tpulint.rules.base import Subject
from tpulint.source.choices import Setting, settings_of

LISTED_FROM = 0.1
THRESHOLDS = ("dtype-share", "dtype-microseconds")
_MOST_RELATED = 5


def measures(share: float, timeline: Timeline, listed_from: float = LISTED_FROM) -> list[Measure]:
    return [measure(listed_from, dtype_share=share), measure(dtype_microseconds=timeline.seconds * 1e6)]


def figures(saving: Repricing) -> dict[str, float]:
    return {
        f"saved_{name}": getattr(saving, name) for name in ("seconds", "time_share", "traffic_bytes", "traffic_share")
    }


def operands(op: Op) -> str:
    return " @ ".join(map(str, op.inputs[:2]))


def described(ops: Sequence[Op], describe: Callable[[Op], str]) -> list[tuple[Frame | None, str]]:
    return [(op.frames[0], describe(op)) for op in ops[:_MOST_RELATED] if op.frames]


def settings_near(subject: Subject, option: str, ops: Iterable[Op]) -> list[Setting]:
    """In the target's file, and in those that these ops come from."""
    paths = dict.fromkeys((subject.trace.path, *(frame.path for op in ops for frame in op.frames)))
    return [setting for path in paths for setting in settings_of(option, path, subject.sources.text(path))]
