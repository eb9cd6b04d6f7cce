"""What a rule is, and what each of its checks is given."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from tpulint.diagnostics.problem import Problem
from tpulint.diagnostics.thresholds import Thresholds
from tpulint.hardware.chips import Chip
from tpulint.ir.frames import line_of
from tpulint.ir.program import Frame, Op, Program
from tpulint.source.files import Sources

# The settings import this file, and a cached run should load neither the cost model nor the workers' messages.
if TYPE_CHECKING:
    from tpulint.compiler.compilation import Compilation
    from tpulint.cost.numerics.rounding import RoundingFlow
    from tpulint.cost.timeline import Timeline
    from tpulint.protocol.messages import Failure, Trace
    from tpulint.protocol.observations import Compile, Tally
    from tpulint.static.flow.faults import Fault
    from tpulint.static.origins.sizes import SizeOrigins
    from tpulint.static.origins.values import Launch

T = TypeVar("T")
EXAMPLE_BATCH = "the batch may be only an example's"
"""The caveat on a larger batch as the remedy, in a call that was discovered."""


@dataclass(frozen=True)
class Subject:
    """A call that was traced and priced."""

    trace: Trace
    timeline: Timeline
    thresholds: Thresholds
    sources: Sources
    root: Path
    """The project's folder."""
    rival: Timeline | None = None
    """The call priced with other guesses."""
    compiled: Compilation | None = None
    launch: Launch | None = None
    """For a call that a script made."""

    @property
    def program(self) -> Program:
        return self.timeline.program

    @property
    def chip(self) -> Chip:
        return self.timeline.chip

    @cached_property
    def origins(self) -> SizeOrigins:
        from tpulint.static.origins.sizes import SizeOrigins

        return SizeOrigins(self.trace, self.timeline, self.sources, self.root, self.launch)

    @cached_property
    def rounding(self) -> RoundingFlow:
        from tpulint.cost.numerics.rounding import RoundingFlow

        return RoundingFlow(self.program)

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


@dataclass(frozen=True)
class Untraced:
    """A call that stopped with an error."""

    trace: Trace
    failure: Failure
    alone: bool
    """The user named this file, and nothing in it was traced."""


@dataclass(frozen=True, eq=False)
class Run:
    """What a script did around its jitted calls."""

    tally: Tally
    compiles: Mapping[int, Compile]
    thresholds: Thresholds
    sources: Sources
    script: str = ""
    """Its path. For a module, the folder that it ran in."""
    programs: Sequence[tuple[Program, int]] = ()
    """Its jitted calls, each with how often it was made. Empty if the script failed."""
    chip: Chip | None = None

    @property
    def steps(self) -> int:
        """The calls of the function that it called most."""
        return max((calls.total for calls in self.tally.calls), default=0)

    @cached_property
    def timelines(self) -> list[tuple[Timeline, int]]:
        """Of the calls that it repeated, each with how often."""
        from tpulint.cost.timeline import Timeline

        return [(Timeline(program, self.chip), calls) for program, calls in self.programs if self.chip and calls > 1]


@dataclass(frozen=True)
class SourceFile:
    """A file that was read and not run."""

    path: str
    tree: ast.Module
    faults: Sequence[Fault]
    """What following its values found. Some may lie in files that it calls into."""

    def place(self, node: ast.expr | ast.stmt) -> Frame:
        return Frame(self.path, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


@dataclass(frozen=True)
class Rule:
    """Its page is `rules/<code>.md`. The rule list, `docs/rules.md` and SARIF are made from these fields."""

    code: str
    name: str
    summary: str
    check: Callable[[Subject], Iterable[Problem]] | None = None
    check_untraced: Callable[[Untraced], Iterable[Problem]] | None = None
    check_run: Callable[[Run], Iterable[Problem]] | None = None
    check_source: Callable[[SourceFile], Iterable[Problem]] | None = None
    thresholds: tuple[str, ...] = ()
    """Its own keys of `[tool.tpulint.thresholds]`."""
    fix: Literal["safe", "unsafe"] | None = None
    """Whether `tpulint fix --write` mends it, or needs `--unsafe` to."""
    needs_compiler: bool = False
    is_advice: bool = False
    """Its notes are no cheap cases of a warning, so the `severity` setting regrades them too."""

    @property
    def needs(self) -> tuple[str, ...]:
        """Any one of these can show it."""
        traced = "compile" if self.needs_compiler else "trace"
        ways = {"source": self.check_source, traced: self.check or self.check_untraced, "run": self.check_run}
        return tuple(way for way, check in ways.items() if check) or ("source",)
