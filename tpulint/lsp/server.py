"""The protocol's requests and notifications, on pygls."""

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygls.workspace import TextDocument

from tpulint.base.version import __version__
from tpulint.lsp import hover
from tpulint.lsp.actions import FIX_ALL, Actions, Proofs
from tpulint.lsp.capabilities import capabilities_of
from tpulint.lsp.documents import Document, open_documents, split_lines
from tpulint.lsp.linter import Linter
from tpulint.lsp.options import Layer, Options, editor_layer, own_part
from tpulint.lsp.places import Places
from tpulint.lsp.progress import EditorProgress
from tpulint.session.progress import Progress

# pygls also ends a line at a form feed or U+2028, and would then apply each later edit to the wrong line.
TextDocument.lines = property(lambda document: split_lines(document.source))  # type: ignore[assignment, method-assign]


class TpulintServer(LanguageServer):
    def __init__(self, options: Options) -> None:
        notebooks = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook("*")], save=True)
        super().__init__("tpulint", __version__, notebook_document_sync=notebooks)
        self._options = options
        self._published: dict[str, types.PublishDiagnosticsParams] = {}
        self._is_running = self.was_shut_down = False
        self._handle(self._initialize, types.INITIALIZE)
        self._handle(self._shut_down, types.SHUTDOWN)
        self._handle(self._edited, types.TEXT_DOCUMENT_DID_OPEN, types.NOTEBOOK_DOCUMENT_DID_OPEN)
        self._handle(self._edited, types.TEXT_DOCUMENT_DID_CHANGE, types.NOTEBOOK_DOCUMENT_DID_CHANGE)
        self._handle(self._edited, types.TEXT_DOCUMENT_DID_CLOSE, types.NOTEBOOK_DOCUMENT_DID_CLOSE)
        self._handle(self._saved, types.TEXT_DOCUMENT_DID_SAVE, types.NOTEBOOK_DOCUMENT_DID_SAVE)
        self._handle(lambda _: self._linter.refresh(), types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
        self._handle(self._configured, types.WORKSPACE_DID_CHANGE_CONFIGURATION)
        self._handle(lambda _: self._set(folders=self._folders()), types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
        self._handle(self._hover, types.TEXT_DOCUMENT_HOVER)
        self._handle(self._inlay_hints, types.TEXT_DOCUMENT_INLAY_HINT)
        kinds = types.CodeActionOptions([types.CodeActionKind.QuickFix, FIX_ALL])
        self._handle(self._code_actions, types.TEXT_DOCUMENT_CODE_ACTION, options=kinds)

    def _handle(self, handler: Callable[[Any], Any], *methods: str, options: object = None) -> None:
        for method in methods:
            # pygls sets attributes on a handler, which a bound method cannot have.
            self.feature(method, options)(functools.partial(handler))

    def _folders(self) -> tuple[Path, ...]:
        uris = [each.uri for each in self.workspace.folders.values()] or [self.workspace.root_uri or ""]
        return tuple(Path(path) for uri in uris if (path := to_fs_path(uri)))

    def _places(self) -> Places:
        return Places(self._linter.documents, self.workspace.position_codec, self._linter.options.folders)

    def _document(self, uri: str) -> Document | None:
        holders = ((each, buffer) for each in self._linter.documents.values() for buffer in each.buffers)
        return next((each for each, buffer in holders if buffer.is_code and unquote(buffer.uri) == unquote(uri)), None)

    def _initialize(self, params: types.InitializeParams) -> None:
        folders, self._can = self._folders(), capabilities_of(params.capabilities)
        if folders and folders[0].is_dir():
            # So that paths, settings and the cache are those of `tpulint check` in that folder.
            os.chdir(folders[0])
        options = replace(self._options, folders=folders, at_start=self._layer(params.initialization_options))
        self._progress = EditorProgress(self, lambda: bool(self._linter.runs.underway) or self._proofs.are_underway)
        self._linter = Linter(options, self._progress if self._can.progress else Progress(), self)
        self._proofs, self._is_running = Proofs(self._linter, self._progress.update), True
        self._linter.start()

    def _layer(self, given: object) -> Layer:
        if (layer := editor_layer(given)).fault:
            self.complain(f"{layer.fault.rstrip('.')}. No code will be run until that is mended.")
        return layer

    def _configured(self, params: types.DidChangeConfigurationParams) -> None:
        if (own := own_part(params.settings)) is not None:
            self._set(changed=self._layer(own))

    def _set(self, **changes: Any) -> None:
        self._linter.options = replace(self._linter.options, **changes)
        self._linter.refresh(replan=True)

    def _edited(self, _: object) -> None:
        self._linter.edited(open_documents(self.workspace, self._linter.documents.values()))

    def _saved(self, params: types.DidSaveTextDocumentParams | types.DidSaveNotebookDocumentParams) -> None:
        is_text = isinstance(params, types.DidSaveTextDocumentParams)
        saved = getattr(params, "text_document" if is_text else "notebook_document")
        self._linter.refresh(saved=to_fs_path(saved.uri))

    def _shut_down(self, _: object) -> None:
        self.was_shut_down = True
        self.shutdown()

    def shutdown(self) -> None:
        """Unlike pygls's, it does not wait for the thread that reads standard input, which may never return."""
        if self._is_running:
            self._is_running = False
            self._linter.close()

    def complain(self, message: str) -> None:
        self.window_show_message(types.ShowMessageParams(types.MessageType.Error, f"tpulint: {message}"))

    def publish(self, again: Collection[str] = ()) -> None:
        if not self._is_running:
            return
        linter = self._linter
        found = self._places().diagnostics(linter.findings(), with_related=self._can.related_places)
        buffers = {b.uri: (real, b.version) for real, each in linter.documents.items() for b in each.buffers}
        # An empty list says that the file is clean, so the first must wait until it has been looked at.
        looked_at = (uri for uri, (real, _) in buffers.items() if not linter.is_waiting(real))
        for uri in dict.fromkeys([*found, *self._published, *looked_at]):
            real, version = buffers.get(uri, ("", None))
            now, last = types.PublishDiagnosticsParams(uri, found.get(uri, []), version), self._published.pop(uri, None)
            has_changed = not last or last.diagnostics != now.diagnostics
            if has_changed or ((real in again or now != last) and not linter.is_waiting(real)):
                self.text_document_publish_diagnostics(last := now)
            if last and (now.diagnostics or uri in buffers):
                self._published[uri] = last
        self._progress.update()
        if again and self._can.hint_refresh:
            self.workspace_inlay_hint_refresh(None)

    async def _calls_through(self, document: Document) -> list[hover.Traced]:
        runs = self._linter.runs
        return await runs.in_thread(functools.partial(hover.calls_through, document, runs.outcomes))

    async def _hover(self, params: types.HoverParams) -> types.Hover | None:
        document = self._document(params.text_document.uri)
        if not document or document.is_json:
            return None
        line = document.source.joined_line(document.cell_of(params.text_document.uri), params.position.line + 1)
        as_markdown = self._can.markdown
        text = hover.hover_text(document, line, await self._calls_through(document), as_markdown=as_markdown)
        kind = types.MarkupKind.Markdown if as_markdown else types.MarkupKind.PlainText
        return types.Hover(types.MarkupContent(kind, text)) if text else None

    async def _inlay_hints(self, params: types.InlayHintParams) -> list[types.InlayHint]:
        document, hints = self._document(params.text_document.uri), []
        if not document or document.is_json:
            return []
        places, source, asked = self._places(), document.source, document.cell_of(params.text_document.uri)
        for hint in sorted(hover.hints(document, await self._calls_through(document))):
            cell, line = source.in_cell(hint.line)
            end = places.position(document.buffer(cell), line, len(source.as_written(hint.line)) + 1)
            if cell == asked and params.range.start.line <= end.line <= params.range.end.line:
                hints.append(types.InlayHint(end, hint.label, tooltip=hint.tooltip, padding_left=True))
        return hints

    async def _code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        document = self._document(params.text_document.uri)
        actions = Actions(self._linter, self._proofs, self._places(), self._can)
        return await actions.at(document, params) if document else []
