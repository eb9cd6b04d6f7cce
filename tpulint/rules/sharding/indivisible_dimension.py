from collections.abc import Iterator

from tpulint.base.arithmetic import round_up
from tpulint.base.units import percent
from tpulint.diagnostics.impact import Impact, Refusal, TimeSpent
from tpulint.diagnostics.problem import Problem, measure
from tpulint.hardware.chips import LANES
from tpulint.ir.program import Frame, Split, Uneven
from tpulint.rules.base import Rule, Subject, Untraced


def check_untraced(call: Untraced) -> Iterator[Problem]:
    if call.failure.uneven:
        yield _problem([call.failure.uneven._replace(frames=call.failure.frames)], is_assumed=False)


def check(subject: Subject) -> Iterator[Problem]:
    if sharding := subject.program.sharding:
        causes: dict[Split, list[Uneven]] = {}
        for uneven in sorted(sharding.uneven, key=lambda uneven: not uneven.is_refused):
            if not any(subject.sources.silences(RULE.code, frame.path, frame.line) for frame in uneven.frames):
                causes.setdefault(uneven.split, []).append(uneven)
        yield from (_problem(arrays, is_assumed=sharding.is_assumed) for arrays in causes.values())


def _problem(arrays: list[Uneven], *, is_assumed: bool) -> Problem:
    first, split = arrays[0], arrays[0].split
    padded = round_up(split.whole, split.ways)
    idle, measures = 1 - split.whole / padded, []
    impact: Impact = Refusal(is_certain=first.is_refused and not is_assumed)
    if is_assumed:
        outcome = "so it cannot be data-parallel as it is"
    elif first.is_refused:
        outcome = "which jax refuses"
    elif first.is_weight:
        outcome = "so jax would refuse to store these weights that way"
    else:
        outcome = f"so the compiler pads it, and {percent(idle)} of its shards is padding"
        impact, measures = TimeSpent(0), [measure(padding_share=idle)]
    aligned = round_up(split.whole, split.ways * LANES)
    also = f", or to {aligned} for shards that are a multiple of {LANES}" if padded < aligned <= 1.1 * padded else ""
    frames: dict[Frame, str] = {each.frames[0]: each.array for each in arrays[1:] if each.frames}
    frame = next(iter(first.frames), None)
    return Problem(
        frame,
        f"{'a batch of ' * is_assumed}{split.whole} is not divisible by {split.over}, {outcome}",
        f"pad it to {padded}{also}; or split another dimension",
        impact,
        occurrences=len(arrays),
        label=first.array,
        cost={"size": split.whole, "ways": split.ways, "axes": [a.name for a in split.axes], "padded_size": padded},
        related=[(place, array) for place, array in frames.items() if place != frame],
        measures=measures,
    )


RULE = Rule(
    "TPU701",
    "indivisible-dimension",
    "The mesh does not divide a dimension that it splits",
    check,
    check_untraced,
    thresholds=("padding-share",),
)
