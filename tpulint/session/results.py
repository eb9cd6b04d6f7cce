"""What linting one target gives. It is plain data that loads no rule, so that a cached run starts quickly."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tpulint.diagnostics.findings import Finding, TargetSummary
from tpulint.diagnostics.report import FileRemark
from tpulint.ir.program import Frame
from tpulint.source.suppressions import Directive


class Suspect(NamedTuple):
    """A code in a suppression comment that silences no source rule. The traces may yet show its use."""

    directive: Directive
    code: str
    needs_trace: bool = False
    function: range | None = None
    """The lines of the one around it."""


class Witness(NamedTuple):
    """What one target tells of the comments in one file."""

    lines_run: frozenset[int]
    is_traced: bool
    used: frozenset[tuple[Directive, str]]


class Unused(NamedTuple):
    place: Frame
    codes: tuple[str, ...]
    remainder: str
    """The directive without them, or nothing if it has no others."""


@dataclass
class TargetResult:
    targets: list[TargetSummary] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    from_source: list[Finding] = field(default_factory=list)
    remarks: list[FileRemark] = field(default_factory=list)
    is_incomplete: bool = False
    """Something that the user declared could not be looked at."""
    problems: tuple[str, ...] = ()
    suspects: list[Suspect] = field(default_factory=list)
    witnesses: dict[str, list[Witness]] = field(default_factory=dict)
    """By the real path of the file with the comments."""
    unexamined: set[str] = field(default_factory=set)
    """Files with comments that the targets met, but which were not being linted."""
    imported: tuple[str, ...] = ()
    """For a script, the project's files that it ran."""
    printed: str = ""
    interrupted: bool = False
    guard: str | None = None


def unused_in(path: str, suspects: Iterable[Suspect], witnesses: Iterable[Witness]) -> Iterator[Unused]:
    heard = list(witnesses)
    run = {line for witness in heard for line in witness.lines_run}
    used = {each for witness in heard for each in witness.used}
    is_traced = bool(run) and all(witness.is_traced for witness in heard)
    by_directive: dict[Directive, list[str]] = {}
    for directive, code, needs_trace, function in suspects:
        # A comment in a function that no target reached may serve a model that is not in sight.
        is_reached = is_traced and (function is None or not run.isdisjoint(function))
        if (is_reached or not needs_trace) and (directive, code) not in used:
            by_directive.setdefault(directive, []).append(code)
    for directive, codes in by_directive.items():
        kept = ", ".join(code for code in directive.codes if code not in codes)
        remainder = kept and f"# tpulint: ignore{'-file' * (directive.lines is None)}[{kept}]"
        place = Frame(path, directive.line, directive.column, directive.line, directive.end_column)
        yield Unused(place, tuple(codes), remainder)
