from collections import defaultdict
from collections.abc import Iterator, Sequence

from tpulint.base.units import plural
from tpulint.cost.lowering.precision import precision_passes
from tpulint.cost.timeline import MatmulUse, Timeline
from tpulint.cost.timing.mxu import mxu_seconds
from tpulint.cost.what_if import Repricing, costliest_lines, reprice
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Frame, Op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.dtypes.dtype_cost import THRESHOLDS, described, figures, measures, operands, settings_near
from tpulint.rules.numerics.remedy_check import spoiled_by
from tpulint.source.choices import Setting

_COMPROMISES = {"DEFAULT", "HIGH", "BF16_BF16_F32_X3"}
_PER_OP = "leave `precision` at its default, which still accumulates in f32"
_GLOBAL = "drop the `jax_default_matmul_precision` setting, and pass `precision=` only to the matmuls that need it"


def precise_matmuls(timeline: Timeline) -> list[MatmulUse]:
    """Those inside JAX's own linear algebra need their precision, and the user cannot change it."""
    slow = (use for use in timeline.matmuls if use.shape.on_mxu and precision_passes(use.op) > 1)
    return [use for use in slow if not use.op.params["inside_linalg"]]


def at_default_precision(timeline: Timeline, uses: Sequence[MatmulUse]) -> Repricing:
    chosen = {use.op.outputs[0].id for use in uses}

    def at_default(op: Op) -> Op:
        if not op.outputs or op.outputs[0].id not in chosen:
            return op
        return op._replace(params={key: value for key, value in op.params.items() if key != "precision"})

    return reprice(timeline, change=at_default)


def check(subject: Subject) -> Iterator[Problem]:
    timeline, silenced = subject.timeline, subject.silenced(RULE.code)
    uses = [use for use in precise_matmuls(timeline) if not silenced(use.op)]
    if uses:
        spoiled = spoiled_by(subject, at_default_precision(timeline, uses).after.program)
        needed = {each.op.frames for each in spoiled}
        uses = [use for use in uses if use.op.frames not in needed]
    settings = settings_near(subject, "default_matmul_precision", (use.op for use in uses)) if uses else []
    causes: dict[tuple[Frame | None, bool], list[MatmulUse]] = defaultdict(list)
    for use in uses:
        causes[_set_at(use.op, settings), _COMPROMISES.issuperset(use.op.params["precision"])].append(use)
    for (setting, is_compromise), group in causes.items():
        lines = costliest_lines((use.op, mxu_seconds(use.op, timeline.chip) * use.times) for use in group)
        saving, worst, count = at_default_precision(timeline, group), lines[0], sum(use.times for use in group)
        precision = max(worst.params["precision"], key=lambda name: name != "DEFAULT")
        is_default = bool(setting or worst.params["default_is_set"])
        what = f"a default precision of {precision}" if is_default else f"precision {precision}"
        passes, advice = precision_passes(worst), _GLOBAL if is_default else _PER_OP
        yield Problem(
            setting or frame_of(worst),
            f"{what} takes {passes} MXU passes in place of 1, in {plural(count, 'matmul')}",
            advice if is_compromise else f"{advice}; 'high' takes half the passes of 'highest'",
            Saves(saving.seconds),
            occurrences=count,
            label="" if setting else operands(worst),
            cost={"precision": precision, "passes": passes, **figures(saving)},
            related=described(lines[0 if setting else 1 :], operands),
            caveat="that is half of what HIGHEST takes" * is_compromise,
            measures=measures(saving.time_share, timeline),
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


RULE = Rule(
    "TPU404", "highest-precision", "A high matmul precision takes several MXU passes", check, thresholds=THRESHOLDS
)
