"""Code actions: the fixes that a new trace has proved, and the comments that suppress a finding."""

import asyncio
import difflib
import functools
import io
import os
import threading
import time
import tokenize
from collections.abc import Callable, Iterator, Sequence

from lsprotocol import types

from tpulint.base.errors import UsageError
from tpulint.commands.fix.single import ProvedFix, all_safe_fixes, fixes_for
from tpulint.diagnostics.findings import Finding
from tpulint.lsp import suppressing
from tpulint.lsp.capabilities import Capabilities
from tpulint.lsp.documents import Buffer, Document, split_lines
from tpulint.lsp.linter import Linter
from tpulint.lsp.places import Places
from tpulint.rules import all_rules, rule_codes
from tpulint.session.server import Cancelled
from tpulint.session.session import Session
from tpulint.session.target import Target
from tpulint.source.span import Span
from tpulint.source.text import read_or_empty

FIX_ALL = "source.fixAll.tpulint"
_QUICK_FIX = types.CodeActionKind.QuickFix.value
_LONGEST_WAIT, _LONGEST_UNASKED_WAIT = 60, 1
"""For a proof, which goes on meanwhile. An editor also asks by itself, whenever the cursor moves."""
Edits = dict[Buffer, list[types.TextEdit]]


class Proofs:
    """Each is made once, for as long as the saved files stay as they are."""

    def __init__(self, linter: Linter, on_done: Callable[[], None]) -> None:
        self._linter, self._on_done = linter, on_done
        self._tasks: dict[object, asyncio.Task[list[ProvedFix]]] = {}
        self._valid_until: threading.Event | None = None

    @property
    def are_underway(self) -> bool:
        return not all(task.done() for task in self._tasks.values())

    def of(self, finding: Finding | None, paths: set[str]) -> "asyncio.Task[list[ProvedFix]]":
        """For None, all the safe ones. Every target that reads one of the `paths` must still trace after the edit."""
        runs = self._linter.runs
        if self._valid_until is not runs.superseded:
            self._tasks, self._valid_until = {}, runs.superseded
        key = (finding.code, finding.span) if finding else frozenset(paths)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._prove(finding, paths, runs.superseded))
            self._tasks[key].add_done_callback(lambda _: self._on_done())
        return self._tasks[key]

    async def _prove(self, finding: Finding | None, paths: set[str], cancelled: threading.Event) -> list[ProvedFix]:
        runs = self._linter.runs
        readers = [
            run.wanted
            for run in runs.all.values()
            if (outcome := run.outcome) and not run.wanted.target.settings.no_trace
            if not paths.isdisjoint((*outcome.texts, *map(os.path.realpath, outcome.inputs.files)))
            # One that hangs would hang the proof too.
            if outcome.ran or not outcome.result.targets
        ]
        if not readers:
            return []
        prove: Callable[[Session, Sequence[Target]], list[ProvedFix]]
        prove = functools.partial(fixes_for, finding) if finding else all_safe_fixes
        try:
            return await runs.in_thread(
                functools.partial(prove, runs.session(readers[0], cancelled), [each.target for each in readers])
            )
        except (Cancelled, UsageError):
            return []


class Actions:
    def __init__(self, linter: Linter, proofs: Proofs, places: Places, client: Capabilities) -> None:
        self._linter, self._proofs, self._places, self._client = linter, proofs, places, client

    async def at(self, document: Document, params: types.CodeActionParams) -> list[types.CodeAction]:
        def is_asked(kind: str) -> bool:
            return any(f"{kind}.".startswith(f"{getattr(each, 'value', each)}.") for each in params.context.only or ())

        def is_here(span: Span) -> bool:
            place = self._places.location(span)
            start, end = place.range.start.line, place.range.end.line
            is_on_lines = start <= params.range.end.line and params.range.start.line <= end
            return place.uri == params.text_document.uri and is_on_lines

        wants_fixes = not params.context.only or is_asked(_QUICK_FIX)
        findings = [each for each in self._linter.findings() if wants_fixes and any(map(is_here, each.spans))]
        fixable = {rule.code for rule in all_rules() if rule.fix}
        wanted: list[Finding | None] = [each for each in findings if each.code in fixable]
        is_unasked = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic and not is_asked(FIX_ALL)
        fixes = await self._fixes(document, wanted + [None] * is_asked(FIX_ALL), is_unasked)
        comments = (action for each in findings if is_here(each.span) for action in self._suppressions(each, document))
        return list({action.title: action for action in (*fixes, *comments)}.values())

    async def _fixes(self, document: Document, wanted: list[Finding | None], unasked: bool) -> list[types.CodeAction]:
        if not wanted or document.path.suffix == ".ipynb":
            return []
        if not _is_saved(document):
            return self._disabled("Save the file first, since a fix is proved on what is saved") if any(wanted) else []
        paths = [{os.path.realpath(s.path) for s in each.spans} if each else {document.real} for each in wanted]
        deadline = time.monotonic() + (_LONGEST_UNASKED_WAIT if unasked else _LONGEST_WAIT)
        proofs: list[asyncio.Task[list[ProvedFix]]] = []
        # A save cancels them, and the one that came just before this request may not have been acted on yet.
        while proofs != (proofs := list(map(self._proofs.of, wanted, paths))):
            await asyncio.wait(proofs, timeout=max(0, deadline - time.monotonic()))
        actions = [] if all(each.done() for each in proofs) else self._disabled("They are still being proved")
        for finding, proof in zip(wanted, proofs):
            for fix in proof.result() if proof.done() else ():
                if edits := self._edits(fix):
                    actions.append(self._action(fix.title, finding, edits, is_preferred=fix.is_safe))
        return actions

    def _disabled(self, reason: str) -> list[types.CodeAction]:
        action = types.CodeAction("tpulint's proved fixes", _QUICK_FIX, disabled=types.CodeActionDisabled(reason))
        return [action] if self._client.disabled_actions else []

    def _edits(self, fix: ProvedFix) -> Edits:
        """Empty if a file is no longer the one on which the fix was proved."""
        edits = {}
        for path in fix.draft.changed:
            document = self._linter.documents.get(path) or self._places.document(path)
            before, after = (_lines_of(data[path]) for data in (fix.draft.on_disk, fix.draft.files))
            (buffer,) = document.buffers
            lines = split_lines(buffer.text.removeprefix("\ufeff"))
            if [line.rstrip("\r\n") for line in lines] != before:
                return {}
            edits[buffer] = list(self._line_edits(buffer, before, after))
        return edits

    def _line_edits(self, buffer: Buffer, before: list[str], after: list[str]) -> Iterator[types.TextEdit]:
        newline, position = "\r\n" if "\r\n" in buffer.text else "\n", functools.partial(self._places.position, buffer)
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
            text = newline.join(after[new_start:new_end])
            if kind == "replace":
                yield types.TextEdit(types.Range(position(start + 1, 1), position(end, len(before[end - 1]) + 1)), text)
            elif kind != "equal":
                whole = types.Range(types.Position(start, 0), types.Position(end, 0))
                yield types.TextEdit(whole, text + newline * (kind == "insert"))

    def _suppressions(self, finding: Finding, document: Document) -> Iterator[types.CodeAction]:
        """Not for the server's own remarks, nor for what a comment cannot mend."""
        code = finding.code
        if code not in rule_codes() or code in ("TPU002", "TPU003") or not finding.help or document.is_json:
            return
        buffer = document.buffer(finding.span.cell)
        whole = "notebook" if document.has_cells else "file"
        insertions = {
            f"Suppress {code} on this line": suppressing.for_line(buffer.text, finding.line, code),
            f"Suppress {code} in this {whole}": suppressing.for_file(buffer.text, code),
        }
        for title, insertion in insertions.items() if document.is_python else ():
            if insertion:
                place = self._places.position(buffer, insertion.line, insertion.column)
                yield self._action(
                    title, finding, {buffer: [types.TextEdit(types.Range(place, place), insertion.text)]}
                )

    def _action(
        self, title: str, finding: Finding | None, edits: Edits, *, is_preferred: bool = False
    ) -> types.CodeAction:
        edit = types.WorkspaceEdit({buffer.uri: changes for buffer, changes in edits.items()})
        if self._client.versioned_edits:
            # With versions, so that the editor refuses an edit of text that has changed since.
            named = ((types.OptionalVersionedTextDocumentIdentifier(b.uri, b.version), e) for b, e in edits.items())
            edit = types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(name, each) for name, each in named])
        solves = [self._places.diagnostic(finding, with_related=True)] if finding else None
        return types.CodeAction(title, _QUICK_FIX if finding else FIX_ALL, solves, is_preferred, edit=edit)


def _is_saved(document: Document) -> bool:
    return document.source.text.rstrip("\n") == read_or_empty(document.real).text.rstrip("\n")


def _lines_of(data: bytes) -> list[str]:
    encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
    return [line.rstrip("\r\n") for line in split_lines(data.decode(encoding))]
