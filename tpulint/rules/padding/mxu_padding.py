"""The threshold and the words that the rules on the MXU's padding share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tpulint.base.units import decimal, percent, plural
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.hardware.chips import LANES, Chip
from tpulint.ir.matmul import ROLES
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule, Subject
from tpulint.rules.padding.causes import Blame, Cause, Misfit, Resize, padding_causes, runs_of
from tpulint.static.origins.project import TARGET
from tpulint.static.origins.sizes import SizeOrigin

_MOST_RELATED = 8
_LEAST_SHARES = {"shard": 0.0, "batch": 0.01}
"""Of the MXU work, for a note about the mesh. Almost any batch leaves some small matmul short of rows."""
_TOY_FLOPS = 1e5
"""A model that was found, not declared, and is smaller than this is a demonstration."""


class Wording(NamedTuple):
    subject: str
    """Such as "matmul contracts over 300"."""
    label: str
    cheap_because: str | None = None
    """Why the compiler does not charge for this padding, whatever its share."""
    advice: str = ""
    padded_size: int | None = None
    """If the subject ends in another number than the cause's size."""
    suggests_sizes: bool = True


def check_padding(
    rule: Rule, subject: Subject, word: Callable[[Cause], Wording], *, convolutions: bool, blame: Blame = "model"
) -> Iterator[Finding]:
    if not subject.timeline or (blame != "model" and not subject.timeline.program.sharding):
        return
    skip = subject.silenced(rule.code)
    rivals = padding_causes(subject.rival, convolutions=convolutions, skip=skip) if subject.rival else []
    rival_shares = {cause.size: cause.model_share for cause in rivals}
    causes = padding_causes(subject.timeline, convolutions=convolutions, skip=skip, source_of=subject.origins.of)
    for cause in causes:
        origin = subject.origins.of(cause.worst.use.op, cause.role)
        places = [place for place in (origin.places if origin else ()) if place.path != TARGET]
        if any(subject.sources.silences(rule.code, place.path, place.line) for place in places):
            continue
        if cause.blame != blame or (cause.split and cause.model_share <= _LEAST_SHARES[blame]):
            continue
        if subject.trace.guessed and subject.rival and cause.size not in rival_shares and not cause.wasted_flops:
            continue
        wording, threshold = word(cause), subject.thresholds.padding_share
        severity: Severity = "note"
        if not cause.wasted_flops:
            reason = "the window fills the MXU" if cause.role == "k" else "this side needs only a multiple of 8"
            verdict = f"; free, since {reason}"
        elif wording.cheap_because:
            verdict = f"; a note, since {wording.cheap_because}"
        elif subject.trace.origin == "discovered" and subject.timeline.matmul_flops < _TOY_FLOPS:
            verdict = f"; cheap, since the whole model is {decimal(subject.timeline.matmul_flops, 'FLOP')}"
        elif cause.size < subject.chip.sublanes and cause.role == "m" and cause.is_hidden and not cause.split:
            verdict = "; cheap, since so few rows leave it memory-bound"
        elif _share_with_its_like(cause, causes) < threshold:
            verdict = f"; cheap, at {percent(cause.model_share)} of the model's MXU work"
        elif subject.trace.guessed and rival_shares.get(cause.size, -1) < threshold:
            verdict = f"; {percent(cause.model_share)} of the model's MXU work, but with guessed sizes"
        else:
            severity, verdict = "warning", ""
        padded = wording.padded_size or cause.padded_size
        pads = f", which {subject.chip.name} pads to {padded}" if cause.wasted_flops and padded > cause.size else ""
        yield rule.finding(
            subject,
            cause.worst.site,
            severity,
            wording.subject + f"{pads} ({_misalignment(cause.size, subject.chip)})" * (cause.size > 1) + verdict,
            "; ".join(filter(None, (wording.advice, _good_sizes(cause, origin) if wording.suggests_sizes else ""))),
            occurrences=runs_of(cause.lines[0]),
            label=wording.label + _times(runs_of(cause.lines[0])),
            detail=_cost_in_words(cause, "convolution" if convolutions else "matmul"),
            cost=_figures(cause) | ({"origin": origin.figures(subject.sources)} if origin else {}),
            seconds=0.0 if wording.cheap_because else cause.rank_seconds,
            related=(
                *(subject.related(place, _set_here(origin, place)) for place in places[:_MOST_RELATED] if origin),
                *(subject.related(line[0].site, _here_too(cause, line)) for line in cause.lines[1 : _MOST_RELATED + 1]),
            ),
        )


def _share_with_its_like(cause: Cause, causes: list[Cause]) -> float:
    """A size that is written out in many places may be cheap in each. The costliest answers for them all."""
    alike = [each for each in causes if (each.size, each.heads, each.split) == (cause.size, cause.heads, cause.split)]
    is_costliest = cause is max(alike, key=lambda each: each.wasted_flops)
    return sum(each.model_share for each in alike) if is_costliest else cause.model_share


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
    if cause.is_hidden:
        effect = "; memory-bound kernels hide it from the step's time"
    else:
        about = f"about {percent(cause.step_share)}".replace("about under", "under")
        effect = f", and {about} of the step's time" if cause.wasted_flops else ""
    share = f"{percent(cause.model_share)} of the model's MXU work"
    return f"{percent(cause.op_share)} of {these} is padding;{others} {share}{effect}"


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
    fixed = f"{origin.fixed_by} seems to fix this size; if not, " if origin and origin.fixed_by else ""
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
