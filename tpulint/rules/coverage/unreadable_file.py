from tpulint.base.paths import display_path
from tpulint.diagnostics.impact import Refusal, Unchecked
from tpulint.diagnostics.problem import Problem
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule
from tpulint.source.files import Sources
from tpulint.source.span import Span
from tpulint.source.text import SkippedCell, Unreadable

RULE = Rule("TPU002", "unreadable-file", "A file could not be read or parsed")


def unreadable(path: str, error: Unreadable, sources: Sources) -> Problem:
    cell, line = sources.text(path).in_cell(error.line)
    span = Span(display_path(path), line, error.column, line, error.column + 1, cell)
    return Problem(span, str(error), "correct the file, or leave it out with --exclude", Refusal())


def skipped_cell(path: str, skipped: SkippedCell, sources: Sources) -> Problem:
    cell, line = sources.text(path).in_cell(skipped.line)
    span = Span(display_path(path), line, skipped.column, line, skipped.column + 1, cell)
    message = f"cell {cell} was not checked: {skipped.reason}"
    if skipped.is_broken:
        return Problem(span, message, "correct the cell, or make it a raw one", Refusal())
    return Problem(span, message, "if it holds a model, move that to a plain cell", Unchecked(was_asked_for=False))


def too_deep(place: Frame | Span) -> Problem:
    """Silence would pass for a clean result."""
    message = "this code is nested too deeply for the source rules to finish"
    return Problem(place, message, "check it with `tpulint run`", Unchecked(was_asked_for=False))


def crashed(place: Frame | Span, error: Exception) -> Problem:
    message = f"the source rules failed here, so faults may be missed ({type(error).__name__}: {error})"
    advice = "this is a bug in tpulint: please report it, and check the code with `tpulint run` meanwhile"
    return Problem(place, message, advice, Unchecked())
