from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tpulint.base.units import plural
from tpulint.cost.lowering.precision import precision_passes
from tpulint.cost.timeline import MatmulUse, Timeline
from tpulint.cost.timing.mxu import mxu_seconds
from tpulint.cost.what_if import Saving, costliest_lines, saving
from tpulint.diagnostics.findings import Finding
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Frame, Op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.dtypes.dtype_cost import NOTE_FROM, figures, judged, operands, other_lines, settings_near, time_saved
from tpulint.source.choices import Setting

_COMPROMISES = {"DEFAULT", "HIGH", "BF16_BF16_F32_X3"}
_PER_OP = "leave `precision` at its default, which still accumulates in f32"
_GLOBAL = "drop the `jax_default_matmul_precision` setting, and pass `precision=` only to the matmuls that need it"


class ExtraPasses(NamedTuple):
    lines: list[Op]
    occurrences: int
    passes: int
    """Of the costliest."""
    saving: Saving


def precise_matmuls(timeline: Timeline) -> list[MatmulUse]:
    """Those inside JAX's own linear algebra need their precision, and the user cannot change it."""
    slow = (use for use in timeline.matmuls if use.shape.on_mxu and precision_passes(use.op) > 1)
    return [use for use in slow if not use.op.params["inside_linalg"]]


def extra_passes(timeline: Timeline, uses: Sequence[MatmulUse]) -> ExtraPasses:
    chosen = {use.op.outputs[0].id for use in uses}

    def at_default(op: Op) -> Op:
        if not op.outputs or op.outputs[0].id not in chosen:
            return op
        return op._replace(params={key: value for key, value in op.params.items() if key != "precision"})

    lines = costliest_lines((use.op, mxu_seconds(use.op, timeline.chip) * use.times) for use in uses)
    count = sum(use.times for use in uses)
    return ExtraPasses(lines, count, precision_passes(lines[0]), saving(timeline, {}, at_default))


def check(subject: Subject) -> Iterator[Finding]:
    if not (timeline := subject.timeline):
        return
    silenced = subject.silenced(RULE.code)
    uses = [use for use in precise_matmuls(timeline) if not silenced(use.op)]
    settings = settings_near(subject, "default_matmul_precision", (use.op for use in uses)) if uses else []
    causes: dict[tuple[Frame | None, bool], list[MatmulUse]] = defaultdict(list)
    for use in uses:
        causes[_set_at(use.op, settings), _COMPROMISES.issuperset(use.op.params["precision"])].append(use)
    for (setting, is_compromise), group in causes.items():
        found = extra_passes(timeline, group)
        share, worst = found.saving.time_share, found.lines[0]
        if share < subject.thresholds.dtype_share * NOTE_FROM:
            continue
        precision = max(worst.params["precision"], key=lambda name: name != "DEFAULT")
        is_default = bool(setting or worst.params["default_is_set"])
        what = f"a default precision of {precision}" if is_default else f"precision {precision}"
        message = f"{what} takes {found.passes} MXU passes in place of 1, in {plural(found.occurrences, 'matmul')}"
        advice = _GLOBAL if is_default else _PER_OP
        yield RULE.finding(
            subject,
            setting or frame_of(worst),
            *judged(subject, timeline, share, message, "that is half of what HIGHEST takes" if is_compromise else ""),
            advice if is_compromise else f"{advice}; 'high' takes half the passes of 'highest'",
            occurrences=found.occurrences,
            label="" if setting else operands(worst),
            detail=f"the extra passes take {time_saved(found.saving, timeline)}",
            cost={"precision": precision, "passes": found.passes, **figures(found.saving)},
            seconds=found.saving.seconds,
            related=other_lines(subject, found.lines[0 if setting else 1 :], operands),
        )


def _set_at(op: Op, settings: Sequence[Setting]) -> Frame | None:
    """The `with` or the decorator around the op, or else the setting that is in force for the whole call."""
    for frame in op.frames:
        around = [s.frame for s in settings if s.lines and s.frame.path == frame.path and frame.line in s.lines]
        if around:
            return max(around, key=lambda setting: setting.line)
    if settings and op.params["default_is_set"]:
        return min(settings, key=lambda setting: setting.lines is not None).frame
    return None


RULE = Rule("TPU404", "highest-precision", "A high matmul precision takes several MXU passes", check)
