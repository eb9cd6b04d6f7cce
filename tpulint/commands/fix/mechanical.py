"""Edits that keep the model's weights and meaning: donation, dtypes, and comments that silence nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tpulint.commands.fix.donation import donation
from tpulint.commands.fix.edits import Edit
from tpulint.commands.fix.promotions import promotion
from tpulint.commands.fix.trials import Key, Linted, TrialResult, Trials
from tpulint.commands.fix.uses import WholeProject
from tpulint.diagnostics.findings import Finding
from tpulint.ir.program import Frame
from tpulint.session.unused_suppressions import unused_suppressions
from tpulint.source.span import Span


class Repair(NamedTuple):
    code: str
    span: Span
    what: str
    edits: list[Edit]
    """Empty if there is none to make, and then `what` says why."""
    root: Path
    key: Key | None = None
    cost: float = 0.0
    """What the finding's figure must fall below."""
    doubt: str = ""
    """Why it may harm another user of the code, which leaves it to `--unsafe`."""

    @property
    def identity(self) -> object:
        """A call has one finding on donation, wherever other edits have moved it to."""
        return self.code, self.key if self.code == "TPU502" else self.span


def repairs(outcome: TrialResult) -> Iterator[Repair]:
    for key, linted in outcome.targets.items():
        if not (subject := linted.call.subject):
            continue
        project = WholeProject(subject.trace.path, subject.root, outcome.sources)
        for finding in linted.findings:
            repair = Repair(finding.code, finding.span, "", [], subject.root, key, _cost(finding))
            if finding.code == "TPU502" and subject.program.jitted:
                if found := donation(subject.trace.anchor, finding.cost["arguments"], project):
                    yield repair._replace(what="donate the state", edits=[found.edit], doubt=found.doubt)
                else:
                    yield repair._replace(what="not donated: its jit is not in sight, or already donates")
            elif finding.code == "TPU403" and (frames := _frames_of(finding, linted)):
                mended = promotion(finding, frames, linted, list(outcome.targets.values()), project)
                if mended:
                    yield repair._replace(what=mended.what, edits=mended.edits, doubt=mended.doubt)


def comment_repairs(outcome: TrialResult, trials: Trials, files: list[Path]) -> Iterator[Repair]:
    calls = [linted.call for linted in outcome.targets.values()]
    for unused in unused_suppressions(files, calls, trials.session.config, outcome.sources):
        edit = Edit(unused.place, "comment", unused.remainder)
        root = trials.session.config.settings_for(Path(unused.place.path)).root
        yield Repair("TPU003", outcome.sources.span(unused.place), "remove an unused suppression", [edit], root)


def _frames_of(finding: Finding, linted: Linted) -> tuple[Frame, ...]:
    subject = linted.subject
    chains = dict.fromkeys(op.frames for op, _ in subject.timeline.ops() if op.frames)
    return next((frames for frames in chains if subject.sources.span(frames[0]) == finding.span), ())


def _cost(finding: Finding) -> float:
    return float(finding.cost.get("state_bytes", finding.occurrences))


def is_verified(repair: Repair, before: TrialResult, after: TrialResult) -> bool:
    """Everything still traces, the finding is gone or smaller, and the step is no slower."""
    if after.broke(before):
        return False
    if repair.key is None:
        return _codes(after) == _codes(before)
    was, now = before.targets[repair.key], after.targets[repair.key]
    left = (f for f in now.findings if f.code == repair.code and (f.code == "TPU502" or f.span == repair.span))
    is_smaller = all(_cost(finding) < repair.cost for finding in left)
    return is_smaller and now.figures.seconds <= 1.02 * was.figures.seconds


def _codes(outcome: TrialResult) -> list[str]:
    return sorted(finding.code for linted in outcome.targets.values() for finding in linted.findings)
