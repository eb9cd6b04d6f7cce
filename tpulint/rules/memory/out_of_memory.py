from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tpulint.base.units import memory, percent
from tpulint.compiler.compilation import Compilation
from tpulint.cost.memory.liveness import LiveArray, MemoryUse
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.rules.memory.state import undonated_state

_NOTE_FROM = 0.9
_MOST_PLACES = 4
_MOST_LISTED = 10


def check(subject: Subject) -> Iterator[Finding]:
    timeline, chip = subject.timeline, subject.chip
    if subject.compiled and subject.compiled.peak_bytes is not None:
        yield from _from_compiler(subject, subject.compiled, subject.compiled.peak_bytes)
        return
    if not timeline or timeline.memory.peak_bytes < _NOTE_FROM * chip.usable_hbm_bytes:
        return
    state = undonated_state(timeline)
    # Whoever jits the function may yet donate its state.
    use = (state.if_donated if state and not timeline.program.jitted else timeline).memory
    limit, peak = chip.usable_hbm_bytes, use.peak_bytes
    if peak < _NOTE_FROM * limit:
        return
    severity: Severity
    if use.least_bytes(subject.thresholds.memory_margin) > limit:
        severity, verdict = "error", "does not fit in"
    elif peak > limit:
        severity, verdict = "warning", "probably does not fit in"
    else:
        severity, verdict = "note", "nearly fills"
    message = f"an estimated peak of {memory(peak)} {verdict} the {memory(limit)} of a {chip.name}"
    yield _finding(subject, use, peak, severity, message, can_donate=bool(state and timeline.program.jitted))


def _from_compiler(subject: Subject, compiled: Compilation, peak: int) -> Iterator[Finding]:
    """The compiler does not say which arrays make up its peak, so those are still the estimate's."""
    timeline, limit = compiled.timeline, subject.chip.usable_hbm_bytes
    if not compiled.refusal and peak < _NOTE_FROM * limit:
        return
    state = undonated_state(timeline)
    severity: Severity = "error" if compiled.refusal else "note"
    verdict = "does not fit in" if compiled.refusal else "nearly fills"
    message = f"the compiler's peak of {memory(peak)} {verdict} the {memory(limit)} of a {subject.chip.name}"
    saved = timeline.memory.peak_bytes - state.if_donated.memory.peak_bytes if state else 0
    if compiled.refusal and not timeline.program.jitted and saved and peak - saved <= limit:
        severity, message = "warning", f"{message}, unless whoever jits this donates its state"
    finding = _finding(subject, timeline.memory, peak, severity, message, can_donate=bool(state))
    cost = {**finding.cost, "estimated_peak_bytes": timeline.memory.peak_bytes}
    yield replace(finding, basis="compiler", detail=f"estimated {finding.detail}", cost=cost)


def _finding(
    subject: Subject, use: MemoryUse, peak: int, severity: Severity, message: str, *, can_donate: bool
) -> Finding:
    (frame, largest), *others = _places(use)[:_MOST_PLACES]
    return RULE.finding(
        subject,
        frame,
        *unless_guessed(subject, severity, message),
        _advice(use, can_donate=can_donate),
        label=_in_words(largest),
        detail=f"at the peak: {use.roles_in_words()}",
        cost={
            "peak_bytes": peak,
            "hbm_bytes": int(subject.chip.usable_hbm_bytes),
            "largest": [{"array": str(a.tensor), "bytes": a.bytes, "role": a.role} for a in use.at_peak[:_MOST_LISTED]],
        },
        seconds=peak / subject.chip.hbm_rate,
        related=tuple(subject.related(place, _in_words(arrays)) for place, arrays in others),
    )


def _places(use: MemoryUse) -> list[tuple[Frame | None, list[LiveArray]]]:
    """The arrays by the line that makes them, fullest first. Arguments have no line."""
    lines: dict[object, list[LiveArray]] = defaultdict(list)
    for array in use.at_peak:
        lines[line_of(array.op)].append(array)
    sizes = {key: sum(array.bytes for array in arrays) for key, arrays in lines.items()}
    ranked = sorted(lines, key=lambda key: -sizes[key])
    return [(frame_of(lines[key][0].op), lines[key]) for key in ranked if sizes[key] >= sizes[ranked[0]] / 100]


def _in_words(arrays: list[LiveArray]) -> str:
    first, size = arrays[0], memory(sum(array.bytes for array in arrays))
    return f"{size}: {first.name + ' ' if first.name else ''}{first.tensor}" + (
        f" and {len(arrays) - 1:,} more" if len(arrays) > 1 else ""
    )


def _advice(use: MemoryUse, *, can_donate: bool) -> str:
    share = use.by_role().get("temporary", 0) / use.peak_bytes
    if share > 0.5:
        advice = "lower the batch or accumulate gradients, wrap layers in jax.checkpoint, or shard the step"
    else:
        advice = f"arguments and results are {percent(1 - share)} of it: shard them, or store them in a narrower dtype"
    return f"donate the state that the step replaces; {advice}" if can_donate else advice


RULE = Rule("TPU501", "out-of-memory", "The step does not fit in HBM", check)
