"""What the rules on the MXU's padding share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tpulint.base.units import decimal, percent, plural
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem, measure
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.matmul import ROLES
from tpulint.ir.program import Frame
from tpulint.rules.base import EXAMPLE_BATCH, Subject
from tpulint.rules.padding.causes import Blame, Cause, Misfit, Resize, padding_causes, runs_of
from tpulint.rules.padding.remedies import Remedy, best_remedy
from tpulint.static.origins.sizes import SizeOrigin
from tpulint.static.origins.values import is_in_file

_MOST_RELATED = 8
_LEAST_SHARES = {"shard": 0.0, "batch": 0.01}
"""Of the MXU work, for a note about the mesh. Almost any batch leaves some small matmul short of rows."""
_TOY_FLOPS = 1e5
"""A model that was found, not declared, and is smaller than this is a demonstration."""


class Wording(NamedTuple):
    subject: str
    """Such as "matmul contracts over 300"."""
    label: str
    caveat: str | None = None
    """Why the compiler does not charge for this padding, whatever its share."""
    advice: str = ""
    padded_size: int | None = None
    """If the subject ends in another number than the cause's size."""
    suggests_sizes: bool = True


def check_padding(
    subject: Subject, code: str, word: Callable[[Cause], Wording], *, convolutions: bool, blame: Blame = "model"
) -> Iterator[Problem]:
    if blame != "model" and not subject.program.sharding:
        return
    skip = subject.silenced(code)
    rivals = padding_causes(subject.rival, convolutions=convolutions, skip=skip) if subject.rival else []
    rival_shares = {cause.size: cause.model_share for cause in rivals}
    causes = padding_causes(subject.timeline, convolutions=convolutions, skip=skip, source_of=subject.origins.of)
    for cause in causes:
        origin = subject.origins.of(cause.worst.use.op, cause.role)
        places = [place for place in (origin.places if origin else ()) if is_in_file(place)]
        if any(subject.sources.silences(code, place.path, place.line) for place in places):
            continue
        if cause.blame != blame or (cause.split and cause.model_share <= _LEAST_SHARES[blame]):
            continue
        if subject.trace.guessed and subject.rival and cause.size not in rival_shares and not cause.wasted_flops:
            continue
        wording, alike = word(cause), _answered_for(cause, causes)
        share = sum(each.model_share for each in alike)
        # A size that pads as much under other guesses is the model's own.
        is_models_own = rival_shares.get(cause.size, -1) >= subject.thresholds.padding_share
        caveat = _caveat(cause, wording, subject)
        remedy = Remedy(Saves()) if caveat else best_remedy(alike, subject)
        padded = wording.padded_size or cause.padded_size
        pads = f", which {subject.chip.name} pads to {padded}" if cause.wasted_flops and padded > cause.size else ""
        sizes = _good_sizes(cause, origin) if wording.suggests_sizes else ""
        given = " and ".join(f"`{each}`" for each in origin.arguments(subject.launch)) if origin else ""
        yield Problem(
            cause.worst.site,
            wording.subject + f"{pads} ({_misalignment(cause.size, subject.chip)})" * (cause.size > 1),
            "; ".join(filter(None, (given and f"the command sets it, with {given}", wording.advice, sizes))),
            remedy.saves,
            occurrences=runs_of(cause.lines[0]),
            label=wording.label + _times(runs_of(cause.lines[0])),
            detail=_cost_in_words(cause, "convolution" if convolutions else "matmul"),
            cost=_figures(cause)
            | {"priced_size": remedy.size, "is_charged": bool(cause.wasted_flops and not wording.caveat)}
            | ({"origin": origin.figures(subject.sources, subject.launch)} if origin else {}),
            related=[
                *((place, _set_here(origin, place)) for place in places[:_MOST_RELATED] if origin),
                *((line[0].site, _here_too(cause, line)) for line in cause.lines[1 : _MOST_RELATED + 1]),
            ],
            cause=(cause.size, *places) if places else (cause.size, given) if given else None,
            caveat=caveat,
            measures=[measure(padding_share=share)],
            holds_at_any_size=is_models_own,
        )


def _caveat(cause: Cause, wording: Wording, subject: Subject) -> str:
    if not cause.wasted_flops:
        return "the window fills the MXU" if cause.role == "k" else "this side needs only a multiple of 8"
    if wording.caveat:
        return wording.caveat
    if subject.trace.origin == "discovered" and subject.timeline.matmul_flops < _TOY_FLOPS:
        return f"the whole model is {decimal(subject.timeline.matmul_flops, 'FLOP')}"
    if cause.blame == "batch" and subject.trace.origin == "discovered":
        return EXAMPLE_BATCH
    has_few_rows = cause.size < subject.chip.sublanes and cause.role == "m" and not cause.split
    return "so few rows leave it memory-bound" * (has_few_rows and cause.is_hidden)


def _answered_for(cause: Cause, causes: list[Cause]) -> list[Cause]:
    """A size that is written out in many places may be cheap in each. The costliest answers for them all."""
    alike = [each for each in causes if (each.size, each.heads, each.split) == (cause.size, cause.heads, cause.split)]
    alike.sort(key=lambda each: -each.wasted_flops)
    return alike if cause is alike[0] else [cause]


def _set_here(origin: SizeOrigin, place: Frame) -> str:
    is_join = any(number.how == "join" for number in origin.numbers if number.place == place)
    return f"{origin.size - 1} and 1 more are joined here" if is_join else f"{origin.size} is set here"


def _here_too(cause: Cause, line: tuple[Misfit, ...]) -> str:
    multiple = line[0].multiple
    what = f"{cause.size} is here too" if multiple == 1 else f"{round(cause.size * multiple)} follows from it"
    return what + _times(runs_of(line))


def _times(count: int) -> str:
    return f", {count:,} times" if count > 1 else ""


def _misalignment(size: int, chip: Chip) -> str:
    if size % 8:
        return "not even a multiple of 8"
    if size % LANES:
        return f"not a multiple of {LANES}"
    return f"fits {LANES}, but misses this {chip.mxu_width}-wide MXU"


def _cost_in_words(cause: Cause, noun: str) -> str:
    these = f"these {noun}s" if runs_of(cause.lines[0]) > 1 else f"this {noun}"
    others = f" with {plural(len(cause.lines) - 1, 'other place')}" if len(cause.lines) > 1 else ""
    share = f"{percent(cause.model_share)} of the model's MXU work"
    return f"{percent(cause.op_share)} of {these} is padding;{others} {share}"


def _work(resize: Resize) -> str:
    if abs(resize.change) < 0.0005:
        return "the same MXU work"
    return f"{percent(abs(resize.change))} {'more' if resize.change > 0 else 'less'} MXU work"


def _good_sizes(cause: Cause, origin: SizeOrigin | None) -> str:
    below, above = cause.nearest()
    options = [f"{below.size} does {_work(below)}"] if below else []
    wider = above.size / cause.size
    growth = f"{wider:.3g}x as large" if wider >= 2 else f"{percent(wider - 1)} larger"
    options.append(f"{above.size} is {growth} for {_work(above)}")
    if cause.role != "k" and cause.size < cause.padded_size < above.size and cause.padded_size % 8 == 0:
        options.append(f"{cause.padded_size} is enough here, for {_work(cause.resize(cause.padded_size))}")
    fixed = f"{origin.fixed_by} seems to set this size; if not, " if origin and origin.fixed_by else ""
    return fixed + "; ".join(options)


def _figures(cause: Cause) -> dict[str, Any]:
    below, above = cause.nearest()
    worst = cause.worst
    return {
        "size": cause.size,
        "padded_size": cause.padded_size,
        "dimension": cause.role,
        "shape": [worst.use.shape.size(role) for role in ROLES],
        "padded_shape": [round(size) for size in worst.padded],
        "op_share": cause.op_share,
        "model_share": cause.model_share,
        "wasted_flops": cause.wasted_flops,
        "seconds": cause.seconds,
        "step_share": cause.step_share,
        "hidden": cause.is_hidden,
        **({"whole_size": cause.split.whole, "axes": [a.name for a in cause.split.axes]} if cause.split else {}),
        "ops": sum(map(runs_of, cause.lines)),
        "good_sizes": [{"size": r.size, "mxu_work_change": r.change} for r in (below, above) if r],
    }
