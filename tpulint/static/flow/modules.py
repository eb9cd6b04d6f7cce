"""The project's files, and which of them an import means."""

import ast
import bisect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from tpulint.source import disk
from tpulint.source.text import SourceText, Unreadable, read_source

# Known by their interface, even in a checkout of their own source.
_LIBRARIES = {"jax", "jaxlib", "flax", "equinox", "haiku", "optax", "numpy", "torch", "tensorflow", "tqdm", "absl"}
_MOST_PARENTS = 6


class Module:
    """A Python file, or a folder with no `__init__.py`. It is read and parsed when first asked."""

    def __init__(self, path: str, source: SourceText | None = None) -> None:
        self.path = path
        self._source = source
        self._tree: ast.Module | None = None
        self._lines: dict[re.Pattern[str], list[int]] = {}

    @property
    def source(self) -> SourceText:
        if self._source is None:
            try:
                self._source = read_source(Path(self.path))
            except Unreadable:
                self._source = SourceText("")
        return self._source

    @property
    def tree(self) -> ast.Module:
        """Raises Unreadable."""
        if self._tree is None:
            self._tree = self.source.parse()
        return self._tree

    @cached_property
    def definitions(self) -> dict[str, list[ast.stmt]]:
        """By name, the top-level statements that bind it. `*` holds the star imports."""
        found: dict[str, list[ast.stmt]] = {}
        try:
            statements = list(_unconditional(self.tree.body))
        except Unreadable:
            return found
        for statement in statements:
            for name in _bound_by(statement):
                found.setdefault(name, []).append(statement)
        return found

    def mentions(self, words: re.Pattern[str], node: ast.expr | ast.stmt | None = None) -> bool:
        """Searches the text, which is far quicker than walking the tree."""
        if node is None:
            return words.search(self.source.text) is not None
        if words not in self._lines:
            self._lines[words] = [self._line_at(match.start()) for match in words.finditer(self.source.text)]
        lines = self._lines[words]
        first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
        return bisect.bisect_left(lines, first) < bisect.bisect_right(lines, node.end_lineno or first)

    def _line_at(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.source.text))]


class Index:
    def __init__(self) -> None:
        self._modules: dict[str, Module] = {}
        self._found: dict[tuple[str, str, int], Module | None] = {}
        self._latest: Module | None = None

    def open(self, path: str) -> Module:
        """A file to lint. It is not kept unless another imports it, since trees take much memory."""
        if self._latest is None or self._latest.path != path:
            # Read even if it is known, since an unreadable file passes for an empty one when imported.
            source, known = read_source(Path(path)), self._modules.get(path)
            self._latest = known or Module(path, source)
        return self._latest

    def find(self, importer: Module, name: str, level: int = 0) -> Module | None:
        top = name.partition(".")[0]
        if not level and (top in _LIBRARIES or top in sys.stdlib_module_names):
            return None
        key = os.path.dirname(importer.path), name, level
        if key not in self._found:
            candidates = (self._below(root, name) for root in _roots(key[0], level))
            self._found[key] = next((found for found in candidates if found and found.path != importer.path), None)
        return self._found[key]

    def submodule(self, package: Module, name: str) -> Module | None:
        folder, file = os.path.split(package.path)
        return self._below(folder, name) if file == "__init__.py" else None

    def _below(self, folder: str, name: str) -> Module | None:
        stem = os.path.join(folder, *name.split("."))
        if name and disk.is_file(f"{stem}.py"):
            path, source = f"{stem}.py", None
        elif disk.is_file(path := os.path.join(stem, "__init__.py")):
            source = None
        elif any(entry.endswith(".py") for entry in disk.listing(stem)):
            source = SourceText("")
        else:
            return None
        return self._modules.setdefault(path, Module(path, source))


def _roots(folder: str, level: int) -> Iterator[str]:
    folders = [Path(folder), *Path(folder).parents]
    if level:
        yield from map(str, folders[level - 1 : level])
        return
    for root in folders[:_MOST_PARENTS]:
        yield from (str(root), str(root / "src"))
        if disk.exists(root / ".git"):
            return


def _unconditional(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """What an import of the file may run, with `if` and `try` opened up."""
    for statement in body:
        if isinstance(statement, ast.Try):
            yield from _unconditional(statement.body)
        elif not isinstance(statement, ast.If):
            yield statement
        elif not any(getattr(node, "id", "") == "__name__" for node in ast.walk(statement.test)):
            yield from _unconditional(statement.body + statement.orelse)


def _bound_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        case ast.Assign():
            targets = (each for target in statement.targets for each in getattr(target, "elts", [target]))
            return [target.id for target in targets if isinstance(target, ast.Name)]
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.AugAssign(target=ast.Name(id=name)):
            return [name]
    return []
