"""The files in which a size may be set, with the ways to find a node in them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tpulint.ir.program import Frame
from tpulint.source import disk
from tpulint.source.files import Sources
from tpulint.source.text import SourceText, Unreadable

TARGET = "<target>"
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_MOST_NEARBY = 200
_LIBRARIES = {"jax", "flax", "equinox", "haiku", "optax", "numpy", "math"}
_NOT_SETTINGS = re.compile(r"(^|_)tests?($|_)|^conftest$|benchmark")


class File:
    def __init__(self, path: str, source: SourceText, globals_from: "File | None" = None) -> None:
        self.path, self.source, self.globals_from = path, source, globals_from

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return self.source.parse()
        except Unreadable:
            return ast.Module([], [])

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.parents if isinstance(node, ast.Call)]

    @cached_property
    def _library_names(self) -> set[str]:
        imports = (node for node in self.parents if isinstance(node, ast.Import | ast.ImportFrom))
        return {
            alias.asname or alias.name.partition(".")[0]
            for node in imports
            for alias in node.names
            if not getattr(node, "level", 0)
            and (getattr(node, "module", None) or alias.name).partition(".")[0] in _LIBRARIES
        }

    def is_from_library(self, node: ast.expr) -> bool:
        """As `nn.Module` is, which no file of the project sets."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self._library_names

    @cached_property
    def _by_end(self) -> dict[tuple[int | None, int | None], list[ast.expr]]:
        found = defaultdict(list)
        for node in self.parents:
            if isinstance(node, ast.expr):
                found[node.end_lineno, node.end_col_offset].append(node)
        return found

    def node_at(self, frame: Frame) -> ast.expr | None:
        """Python starts a method call that spans lines at the method's name, so the end is the surer mark."""
        nodes = self._by_end.get((frame.end_line, frame.end_column), [])
        exact = (node for node in nodes if (node.lineno, node.col_offset) == (frame.line, frame.column))
        return next(exact, None) or next((node for node in reversed(nodes) if isinstance(node, ast.Call)), None)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def frame(self, node: ast.expr) -> Frame:
        return Frame(self.path, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


class Project:
    def __init__(self, path: str, root: Path, sources: Sources) -> None:
        self._sources, self._root = sources, root
        self._files: dict[str, File] = {}
        self.main = self.file(path)

    def file(self, path: str) -> File:
        if path not in self._files:
            self._files[path] = File(path, self._sources.text(path))
        return self._files[path]

    @cached_property
    def _nearby(self) -> list[str]:
        """Scripts and configs beside the model, or one folder up or down."""
        home = Path(self.main.path).parent
        folders = [home, *([home.parent] if self._root in home.parents else [])]
        found = (path for folder in folders for path in _modules_in_and_below(folder))
        # The model's own folders count, whatever they are called.
        names = ((path, path.stem, "" if path.parent in folders else path.parent.name) for path in found)
        own = (str(path) for path, *parts in names if not any(map(_NOT_SETTINGS.search, parts)))
        return list(dict.fromkeys(own))[:_MOST_NEARBY] if disk.is_file(self.main.path) else []

    def rings(self, word: str, first: File) -> Iterator[list[File]]:
        """The files that have this word: those at hand, and then the ones nearby, which are not read before."""
        at_hand = list(dict.fromkeys((first, self.main)))
        yield at_hand
        nearby = map(self.file, dict.fromkeys([*self._files, *self._nearby]))
        yield [file for file in list(nearby) if file not in at_hand and word in file.source.text.replace("-", "_")]

    def imported(self, module: str, level: int, importer: File) -> File | None:
        parents = Path(importer.path).parents
        inside = [folder for folder in parents if folder == self._root or self._root in folder.parents]
        for folder in parents[level - 1 : level] if level else [*parents[:1], *inside, self._root / "src"]:
            stem = folder.joinpath(*filter(None, module.split(".")))
            for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py") if stem.name else ():
                if disk.is_file(path):
                    return self.file(str(path))
        return None


def _modules_in_and_below(folder: Path) -> Iterator[Path]:
    names = disk.listing(folder)
    yield from (folder / name for name in names if name.endswith(".py"))
    # A name with a dot is a file, or a folder such as `.git`, which changes all the time.
    for child in (folder / name for name in names if "." not in name):
        yield from (child / name for name in disk.listing(child) if name.endswith(".py"))
