"""Tells whether a file could trace differently on another chip."""

import ast
from collections.abc import Iterator
from pathlib import Path

from tpulint.source.files import Sources
from tpulint.source.text import Unreadable

# The worker's answers differ from chip to chip only for these. The kernels that ship with JAX ask too.
_QUESTIONS = ("device_kind", "get_tpu_info", "pallas.ops")


def asks_for_chip(path: Path, root: Path, sources: Sources) -> bool:
    """Looks in the file, and in all that it imports from its project."""
    folders = [path.parent, *(parent for parent in path.parents if parent.is_relative_to(root)), root, root / "src"]
    waiting, seen = [path], {path}
    while waiting:
        file = waiting.pop()
        source = sources.text(str(file))
        if any(question in source.text for question in _QUESTIONS):
            return True
        try:
            new = set(_imported_files(source.parse(), file, list(dict.fromkeys(folders)))) - seen
        except Unreadable:
            continue
        seen |= new
        waiting += new
    return False


def _imported_files(tree: ast.Module, file: Path, folders: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, starts = [alias.name for alias in node.names], folders
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or '__init__'}.{alias.name}" for alias in node.names]
            names += [] if node.module else [alias.name for alias in node.names]
            starts = list(file.parents[node.level - 1 : node.level]) if node.level else folders
        else:
            continue
        for start in starts:
            for name in names:
                module = start
                for part in name.split("."):
                    module /= part
                    yield from filter(Path.is_file, (module.with_name(f"{part}.py"), module / "__init__.py"))
