"""Decides what became of each target, and whether that is a regression."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tpulint.base.units import duration, memory, percent, signed
from tpulint.commands.diff.batches import batch_growth, is_only_larger
from tpulint.commands.diff.records import CODE, NAME, Cause, Change
from tpulint.diagnostics.findings import Finding, Related, Severity, TargetSummary
from tpulint.ir.program import Frame
from tpulint.session.settings import Acceptance, Settings
from tpulint.source.files import Sources

NOISE = 0.001
_MINOR_CALL = 0.03
"""Of a run's time."""
_MOST_RELATED = 3


def compared(before: TargetSummary, after: TargetSummary) -> Change:
    """Of two that traced."""
    growth = batch_growth(before, after)
    figures = [(each.seconds or 0, each.peak_bytes or 0, each.dollars_per_hour or 0) for each in (before, after)]
    is_close = all(math.isclose(old, new, rel_tol=NOISE) for old, new in zip(*figures))
    # Equal figures say nothing of what they leave out.
    is_close &= before.unpriced == after.unpriced and (not after.unpriced or before.digest == after.digest)
    is_same = (
        is_close and growth == 1 and (before.fit, before.slice, before.chip) == (after.fit, after.slice, after.chip)
    )
    slowdown = (after.seconds or 0) / before.seconds / growth - 1 if before.seconds else 0.0
    return Change("same" if is_same else "changed", before, after, slowdown, growth)


def no_longer_fits(change: Change) -> bool:
    return bool(change.before and change.after and change.before.fit != change.after.fit == "does not fit")


def is_slower(change: Change, limit: float) -> bool:
    before, after = change.before, change.after
    if not (before and after and before.seconds and after.seconds) or (change.slowdown or 0) <= max(limit, NOISE):
        return False
    # Fewer and longer sequences: each takes longer, but neither the step nor a token does.
    tokens = after.tokens / before.tokens if before.tokens and after.tokens else None
    return not (tokens and after.seconds / before.seconds <= (1 + limit) * min(1, tokens))


class Verdicts:
    def __init__(self, run: Sequence[TargetSummary], spent: Collection[Acceptance], sources: Sources) -> None:
        """`spent` are the acceptances that the base already has."""
        self._run, self._spent, self._sources = run, spent, sources

    def on(self, change: Change, settings: Settings) -> tuple[Change, list[Finding]]:
        path = change.latest.path
        is_on = settings.enables(CODE) and not settings.ignores_in(path, CODE)
        found = list(self._regressions(change, settings)) if is_on else []
        return replace(change, verdict=", ".join(word for word, _ in found)), [finding for _, finding in found]

    def _regressions(self, change: Change, settings: Settings) -> Iterator[tuple[str, Finding]]:
        before, after = change.before, change.after
        assert before and after
        if no_longer_fits(change):
            sizes = f"its peak went from {memory(before.peak_bytes or 0)} to {memory(after.peak_bytes or 0)}"
            message = f"no longer fits in the {memory(after.hbm_bytes or 0)} of a {after.chip}: {sizes}"
            excuse = "its sizes were guessed" if after.guessed else ""
            advice = "undo the growth, or make room with a smaller batch, rematerialisation or more sharding"
            yield "no longer fits", self._finding(change, "fit", message, advice, "error", excuse, settings)
        if is_slower(change, settings.max_slowdown) and after.role != "init":
            slowdown = change.slowdown or 0
            how = f"{percent(slowdown)} slower" if slowdown < 1 else f"{slowdown + 1:.3g} times as slow"
            message = f"is {how} for each example: a step went from {duration(before.seconds or 0)} to "
            message += duration(after.seconds or 0) + f", for {change.growth:.3g} times the batch" * (
                change.growth != 1
            )
            entries = [each for each in settings.accept if _is_for(each, after)]
            fresh = [each for each in entries if each not in self._spent]
            accepted = next((each for each in fresh if slowdown <= each.slowdown), None)
            excuse = f"it is accepted: {accepted.reason}" if accepted else self._excuse(before, after, change.growth)
            advice = _how_to_accept(after, slowdown, fresh, entries)
            finding = self._finding(change, "slower", message, advice, "warning", excuse, settings)
            yield "accepted" if accepted else "slower, but only a note" if excuse else "slower", finding

    def _excuse(self, before: TargetSummary, after: TargetSummary, growth: float) -> str:
        if is_only_larger(before, after, growth):
            # The estimate jumps where an array stops fitting in VMEM, and is least sure of where that is.
            return "only the batch grew, and each example takes the same work"
        if _guesses_differ(before, after):
            return "its sizes were guessed, and not alike on both sides"
        if after.origin != "observed" or after.role == "training":
            return ""
        run = [t for t in self._run if (t.origin, t.path, t.declared_as) == ("observed", after.path, after.declared_as)]
        whole = sum((each.seconds or 0) * (each.calls or 1) for each in run if each.role != "init")
        share = (after.seconds or 0) * (after.calls or 1) / (whole or 1)
        return f"this call takes {percent(share)} of the run" if share < _MINOR_CALL else ""

    def _finding(
        self, change: Change, kind: str, message: str, advice: str, severity: Severity, excuse: str, settings: Settings
    ) -> Finding:
        before, after, behind = change.before, change.after, change.behind
        assert before and after and after.itemised

        def size(cause: Cause) -> float:
            return cause.peak_bytes if kind == "fit" else cause.seconds / change.growth

        causes = sorted((cause for cause in change.causes if size(cause) > 0), key=size, reverse=True)[:_MOST_RELATED]
        span = (
            behind.span if behind else causes[0].span if causes else self._sources.span(Frame(*after.itemised.anchor))
        )
        label = "" if not behind else "added" if not behind.was else f"was: {behind.was}"
        seconds = (after.seconds or 0) - (before.seconds or 0) * change.growth
        return Finding(
            CODE,
            NAME,
            "note" if excuse else settings.severity_for(CODE) or severity,
            f"{short_name(after)} {message}" + f"; a note, since {excuse}" * bool(excuse),
            "" if excuse else advice,
            span,
            target=after.name,
            cost={"kind": kind, "slowdown": change.slowdown, "seconds": seconds, "peak_bytes": after.peak_bytes},
            related=tuple(
                Related(
                    cause.span, signed(cause.peak_bytes, memory) if kind == "fit" else signed(cause.seconds, duration)
                )
                for cause in causes
            ),
            label=f"deleted above this: {behind.was}" if behind and not behind.text else label,
            seconds=max(0.0, seconds),
        )


def _guesses_differ(before: TargetSummary, after: TargetSummary) -> bool:
    """Another guess at the batch alone leaves the time for each example comparable."""
    old, new = ({guess.partition(" in ")[0] for guess in each.guessed} for each in (before, after))
    if old == new or not (before.itemised and after.itemised) or before.itemised.inputs == after.itemised.inputs:
        return False
    return before.parameters != after.parameters or len(old) != len(new)


def short_name(target: TargetSummary) -> str:
    return target.name if len(target.name) <= 60 else f"{target.name.partition('(')[0]}(...)"


def _names(target: TargetSummary) -> list[str]:
    """The plainest first."""
    return [*filter(None, [target.declared_as]), target.name.partition("(")[0].strip() or target.name, target.name]


def _is_for(entry: Acceptance, target: TargetSummary) -> bool:
    return entry.target in ("", *_names(target), os.path.basename(target.path))


def _how_to_accept(target: TargetSummary, slowdown: float, fresh: list[Acceptance], entries: list[Acceptance]) -> str:
    enough = math.floor(slowdown * 100 + 1) / 100
    if fresh:
        return f"the accept entry allows only {percent(fresh[0].slowdown)}; if this is meant, set slowdown = {enough:g}"
    name = _names(target)[0].replace("\\", "\\\\").replace('"', '\\"')
    entry = f'target = "{name}", slowdown = {enough:g} and a reason'
    spent = " (the one that is there was for an earlier change)" * bool(entries)
    return f"if it is deliberate, add a [[tool.tpulint.accept]] table to pyproject.toml, with {entry}{spent}"
