"""Draws a finding the way a compiler does: its source line, underlined."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from tpulint.base.text import printable
from tpulint.diagnostics.findings import Finding
from tpulint.source.files import Sources
from tpulint.source.span import Span

COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_GUTTER = "bold blue"
_MOST_RELATED = 3
_WIDEST_SOURCE = 160


def code_frame(finding: Finding, sources: Sources, *, in_target: str | None) -> Iterator[Text]:
    related = finding.related[:_MOST_RELATED]
    margin = " " * max(2, *(len(str(span.line)) for span in (finding.span, *(r.span for r in related))))
    colour = COLOURS[finding.severity]
    yield Text.assemble((f"{finding.severity}[{finding.code}]", colour), (f": {printable(finding.message)}", "bold"))
    yield Text.assemble((f"{margin}--> ", _GUTTER), printable(str(finding.span)))
    yield from _excerpt(finding.span, finding.label, "^", colour, margin, sources)
    for before, (span, message) in zip((finding.span, *(each.span for each in related)), related):
        if (span.path, span.cell) != (before.path, before.cell):
            yield Text.assemble((f"{margin}::: ", _GUTTER), printable(str(span)))
        yield from _excerpt(span, message, "-", _GUTTER, margin, sources)
    more = ", ".join(span.without_column for span, _ in finding.related[_MOST_RELATED:])
    basis = "the TPU compiler" if finding.basis == "compiler" else ""
    notes = {"also": more, "model": in_target, "cost": finding.detail, "basis": basis, "help": finding.help}
    notes["saves"] = finding.saving_in_words
    for title, text in notes.items():
        if text:
            yield Text.assemble((f"{margin} = ", _GUTTER), (f"{title}: ", "bold"), printable(text))


def _shown(text: str) -> str:
    return printable(text).replace("\t", "    ")


def _excerpt(span: Span, label: str, mark: str, colour: str, margin: str, sources: Sources) -> Iterator[Text]:
    line = sources.line(span).rstrip()
    if not line:
        if label:
            yield Text.assemble((f"{margin} = ", _GUTTER), printable(label))
        return
    start, end = span.column - 1, span.end_column - 1 if span.end_line == span.line else len(line)
    skipped = start - 40 if start > _WIDEST_SOURCE - 40 else 0
    end = min(end, skipped + _WIDEST_SOURCE)
    before = ("..." if skipped else "") + _shown(line[skipped:start])
    after = _shown(line[end : skipped + _WIDEST_SOURCE]) + ("..." if len(line) > skipped + _WIDEST_SOURCE else "")
    marked = _shown(line[start:end])
    yield Text(f"{margin} |", _GUTTER)
    yield Text.assemble((f"{span.line:>{len(margin)}} | ", _GUTTER), before, marked, after)
    underline = f"{' ' * cell_len(before)}{mark * max(1, cell_len(marked))} {printable(label)}".rstrip()
    yield Text.assemble((f"{margin} | ", _GUTTER), (underline, colour))
