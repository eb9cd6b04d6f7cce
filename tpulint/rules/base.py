"""What a rule is, and what it is given."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tpulint.diagnostics.findings import Finding, Related, Severity
from tpulint.diagnostics.thresholds import Thresholds
from tpulint.hardware.chips import Chip
from tpulint.ir.frames import line_of
from tpulint.ir.program import Frame, Op
from tpulint.source.files import Sources

# The settings import this file, and a cached run should load neither the cost model nor the workers' messages.
if TYPE_CHECKING:
    from tpulint.compiler.compilation import Compilation
    from tpulint.cost.timeline import Timeline
    from tpulint.protocol.messages import Trace
    from tpulint.protocol.observations import Compile, Tally
    from tpulint.static.origins.sizes import SizeOrigins

T = TypeVar("T")


@dataclass(frozen=True)
class Subject:
    """One target, as the rules see it."""

    trace: Trace
    chip: Chip
    thresholds: Thresholds
    sources: Sources
    timeline: Timeline | None = None
    rival: Timeline | None = None
    """The target priced with other guesses."""
    alone: bool = False
    """The user named this file, and nothing in it was traced."""
    compiled: Compilation | None = None
    root: Path = field(default_factory=Path.cwd)
    """The project's folder."""

    @cached_property
    def origins(self) -> SizeOrigins:
        from tpulint.static.origins.sizes import SizeOrigins

        assert self.timeline
        return SizeOrigins(self.trace, self.timeline, self.sources, self.root)

    def silenced_by(self, sources: Sources) -> Subject:
        """The same text with other comments. Unlike `replace`, it keeps the origins, which are slow to find."""
        other = copy.copy(self)
        vars(other)["sources"] = sources
        return other

    def silenced(self, code: str) -> Callable[[Op], bool]:
        """A comment on any line of an op's call chain silences it."""
        return lambda op: any(self.sources.silences(code, frame.path, frame.line) for frame in op.frames)

    def by_line(self, code: str, faults: Iterable[T], op_of: Callable[[T], Op]) -> list[list[T]]:
        """The faults that no comment silences, grouped by their op's line."""
        silenced = self.silenced(code)
        lines: dict[object, list[T]] = {}
        for fault in faults:
            if not silenced(op := op_of(fault)):
                lines.setdefault(line_of(op), []).append(fault)
        return list(lines.values())

    def related(self, frame: Frame | None, message: str) -> Related:
        return Related(self.sources.span(frame or self.trace.anchor), message)


@dataclass(frozen=True, eq=False)
class Run:
    """What a script did, as the rules see it."""

    tally: Tally
    compiles: Mapping[int, Compile]
    thresholds: Thresholds
    sources: Sources

    def related(self, frame: Frame, message: str) -> Related:
        return Related(self.sources.span(frame), message)


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    summary: str
    check: Callable[[Subject], Iterable[Finding]] = lambda subject: ()
    check_run: Callable[[Run], Iterable[Finding]] = lambda run: ()

    def finding(
        self, subject: Subject, frame: Frame | None, severity: Severity, message: str, help: str, **more: Any
    ) -> Finding:
        span = subject.sources.span(frame or subject.trace.anchor)
        return Finding(self.code, self.name, severity, message, help, span, subject.trace.name, **more)

    def observed(self, run: Run, frame: Frame, severity: Severity, message: str, help: str, **more: Any) -> Finding:
        return Finding(self.code, self.name, severity, message, help, run.sources.span(frame), basis="observed", **more)


def unless_guessed(subject: Subject, severity: Severity, message: str) -> tuple[Severity, str]:
    """A finding that rests on a guess is at most a note."""
    if subject.trace.guessed and severity != "note":
        return "note", f"{message} (with guessed sizes)"
    return severity, message
