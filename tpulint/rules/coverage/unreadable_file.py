from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import Finding
from tpulint.rules.base import Rule
from tpulint.source.files import Sources
from tpulint.source.span import Span
from tpulint.source.text import Unreadable

RULE = Rule("TPU002", "unreadable-file", "A file could not be read or parsed")


def unreadable(path: str, error: Unreadable, sources: Sources) -> Finding:
    cell, line = sources.text(path).in_cell(error.line)
    span = Span(display_path(path), line, error.column, line, error.column + 1, cell)
    advice = "correct the file, or leave it out with --exclude"
    return Finding(RULE.code, RULE.name, "error", str(error), advice, span, basis="source")
