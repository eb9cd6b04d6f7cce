"""Turns tpulint's spans and findings into the protocol's locations and diagnostics."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from lsprotocol import types
from pygls.uris import from_fs_path
from pygls.workspace import PositionCodec

from tpulint.base.text import printable
from tpulint.diagnostics.findings import Finding
from tpulint.lsp.documents import Buffer, Document, Documents, split_lines
from tpulint.source.span import Span
from tpulint.source.text import read_or_empty

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}
_lines = functools.lru_cache(64)(split_lines)


class Places:
    def __init__(self, documents: Documents, codec: PositionCodec, folders: Sequence[Path]) -> None:
        self._documents, self._codec, self._folders = documents, codec, folders
        self.document = functools.cache(self._document)

    def _document(self, path: str) -> Document:
        """The open one, or else the file as it would be opened."""
        real = os.path.realpath(path)
        if real in self._documents:
            return self._documents[real]
        # The editor knows it by the workspace's path, which may go through a link.
        holders = ((folder, os.path.realpath(folder)) for folder in self._folders)
        shown = (folder / os.path.relpath(real, top) for folder, top in holders if Path(real).is_relative_to(top))
        uri = from_fs_path(str(next(shown, real))) or ""
        if real.endswith(".ipynb") and os.path.isfile(real):
            text = Path(real).read_text(encoding="utf-8", errors="replace")
        else:
            text = read_or_empty(real).text
        return Document(uri, Path(real), (Buffer(uri, None, text),))

    def position(self, buffer: Buffer, line: int, column: int) -> types.Position:
        """From a line and a character that count from 1 to the client's units, within the text."""
        lines = _lines(buffer.text)
        line = max(1, min(line, len(lines)))
        text = lines[line - 1].rstrip("\r\n") if lines else ""
        characters = max(0, column - 1) + (line == 1 and text.startswith("\ufeff"))
        return types.Position(line - 1, self._codec.client_num_units(text[:characters]))

    def location(self, span: Span) -> types.Location:
        document = self.document(span.path)
        if not document.buffers:
            return types.Location(document.uri, types.Range(types.Position(0, 0), types.Position(0, 0)))
        buffer = document.buffer(span.cell)
        if document.is_json:
            span = _in_json(span, document)
        start, end = self.position(buffer, span.line, span.column), self.position(buffer, *span[3:5])
        return types.Location(buffer.uri, types.Range(start, max(start, end)))

    def diagnostic(self, finding: Finding, *, with_related: bool) -> types.Diagnostic:
        """A client that shows no related places gets them in the message."""
        span, related = finding.span, [each for each in finding.related if not each.span.path.startswith("<")]
        cell = f"cell {span.cell}, line {span.line}: " if span.cell and self.document(span.path).is_json else ""
        parts = {"": finding.label, "Cost: ": finding.detail, "Help: ": finding.help}
        parts |= {"Saves: ": finding.saving_in_words, "Model: ": (finding.code != "TPU001" and finding.target) or ""}
        lines = [cell + finding.message, *(title + text for title, text in parts.items() if text)]
        lines += () if with_related else (f"{each.span.without_column}: {each.message}" for each in related)
        places = [types.DiagnosticRelatedInformation(self.location(s), printable(text)) for s, text in related]
        return types.Diagnostic(
            self.location(span).range,
            "\n".join(map(printable, lines)),
            _SEVERITIES[finding.severity],
            finding.code,
            source="tpulint",
            related_information=places or None,
        )

    def diagnostics(self, findings: Iterable[Finding], *, with_related: bool) -> dict[str, list[types.Diagnostic]]:
        """By URI. An open file that causes a warning in another gets a hint, or it would look clean."""
        found = defaultdict(list)
        for finding in findings:
            own = self.location(finding.span)
            found[own.uri].append(self.diagnostic(finding, with_related=with_related))
            for span, text in finding.related if finding.severity != "note" else ():
                real = os.path.realpath(span.path)
                if real in self._documents and real != os.path.realpath(finding.path):
                    place, message = self.location(span), printable(f"{text}: {finding.span}: {finding.message}")
                    back = [types.DiagnosticRelatedInformation(own, printable(finding.message))]
                    hint = types.Diagnostic(place.range, message, types.DiagnosticSeverity.Hint, finding.code)
                    hint.source, hint.related_information = "tpulint", back
                    found[place.uri].append(hint)
        return found


def _in_json(span: Span, notebook: Document) -> Span:
    """The line of the file that holds the cell's line. Jupyter writes each as a string of its own."""
    source, lines = notebook.source, _lines(notebook.buffers[0].text)
    number = source.joined_line(span.cell, span.line)
    code = source.as_written(number)
    spellings = {json.dumps(code + end, ensure_ascii=only) for end in ("", "\n") for only in (False, True)}
    alike = [n for n, line in enumerate(lines, 1) if line.strip().removesuffix(",") in spellings]
    earlier = source.written[: number - 1].count(code)
    line = alike[min(earlier, len(alike) - 1)] if alike else 1
    return Span(span.path, line, lines[line - 1].find('"') + 1, line, len(lines[line - 1]))
