"""The editor's open files and notebooks, as values that another thread can read while the user types on."""

import contextlib
import functools
import io
import json
import os
import re
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import Workspace

from tpulint.session.files import SOURCE_SUFFIXES
from tpulint.source.text import SourceText, read_or_empty


def split_lines(text: str) -> list[str]:
    """With their ends. The protocol knows three, and `splitlines` also cuts at form feeds and the like."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


class Buffer(NamedTuple):
    """A file's text, or a cell's."""

    uri: str
    version: int | None
    text: str
    is_code: bool = True


@dataclass(frozen=True)
class Document:
    uri: str
    path: Path
    buffers: tuple[Buffer, ...]
    has_cells: bool = False
    is_python: bool = True

    @functools.cached_property
    def real(self) -> str:
        return os.path.realpath(self.path)

    @property
    def is_json(self) -> bool:
        """A notebook that the editor shows as the file that it is."""
        is_notebook = self.path.suffix == ".ipynb" and not self.has_cells
        return is_notebook and self.buffers[0].text.lstrip("\ufeff \r\n").startswith("{")

    @functools.cached_property
    def data(self) -> bytes:
        """As it would be saved. A notebook that a plug-in shows as a script becomes one cell."""
        if self.path.suffix == ".ipynb" and not self.is_json:
            cells = [{"cell_type": "code" if each.is_code else "raw", "source": each.text} for each in self.buffers]
            return json.dumps({"cells": cells}).encode()
        text = self.buffers[0].text.removeprefix("\ufeff")
        data = text.encode(errors="replace")
        with contextlib.suppress(SyntaxError, LookupError):
            return text.encode(tokenize.detect_encoding(io.BytesIO(data).readline)[0], errors="replace")
        return data

    @functools.cached_property
    def source(self) -> SourceText:
        return read_or_empty(str(self.path), {self.real: self.data})

    def buffer(self, cell: int | None) -> Buffer:
        """With no cell, the first that holds code."""
        if cell and self.has_cells:
            return self.buffers[cell - 1]
        return next((each for each in self.buffers if each.is_code), self.buffers[0])

    def cell_of(self, uri: str) -> int | None:
        if self.path.suffix != ".ipynb":
            return None
        return next((number for number, each in enumerate(self.buffers, 1) if unquote(each.uri) == unquote(uri)), 1)


Documents = Mapping[str, Document]
"""By real path."""


def open_documents(workspace: Workspace, earlier: Iterable[Document]) -> dict[str, Document]:
    """One that has not changed stays the same object."""
    known = {document: document for document in earlier}
    documents = (known.get(document, document) for document in _read(workspace))
    return {document.real: document for document in documents}


def _read(workspace: Workspace) -> Iterator[Document]:
    for notebook in workspace.notebook_documents.values():
        cells = [(workspace.get_text_document(cell.document), cell.kind) for cell in notebook.cells]
        buffers = tuple(
            Buffer(cell.uri, cell.version, cell.source if is_code else "", is_code)
            for cell, kind in cells
            for is_code in [kind == types.NotebookCellKind.Code and cell.language_id == "python"]
        )
        if path := _path_of(notebook.uri, ".ipynb"):
            yield Document(notebook.uri, path, buffers, has_cells=True, is_python=path.suffix == ".ipynb")
    for text in workspace.text_documents.values():
        if not workspace.get_notebook_document(cell_uri=text.uri) and (path := _path_of(text.uri, "")):
            is_python = path.suffix in SOURCE_SUFFIXES or (not path.suffix and text.language_id == "python")
            yield Document(text.uri, path, (Buffer(text.uri, text.version, text.source),), is_python=is_python)


def _path_of(uri: str, suffix: str) -> Path | None:
    """None for what is no file of the user's, such as an old version that git shows."""
    if uri.startswith("untitled:"):
        return Path(os.path.abspath(re.sub(r"\W", "-", uri) + suffix))
    path = to_fs_path(uri)
    return Path(os.path.abspath(path)) if path else None
