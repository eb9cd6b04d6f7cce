"""Finds every use of a definition in the project: in its scripts, tests and notebooks, and under any alias."""

import ast
import itertools
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tpulint.base.paths import display_path
from tpulint.session.files import is_python_file
from tpulint.source.bindings import bindings_in, bound_names, imports_in
from tpulint.source.files import Sources
from tpulint.source.module import File
from tpulint.source.resolver import Library, Referent, Symbol
from tpulint.source.syntax import Function, dotted_name, last_name
from tpulint.static.origins.project import ProjectFiles

_MOST_FILES = 20_000
_NOT_OURS = {"__pycache__", "__pypackages__", "node_modules", "site-packages", "dist-packages"}


class Doubt(Exception):
    """Why an edit is not proven, in words for the user."""


class Use(NamedTuple):
    node: ast.AST
    file: File

    def __str__(self) -> str:
        cell, line = self.file.source.in_cell(getattr(self.node, "lineno", 1))
        return f"{display_path(self.file.path)}:{f'cell {cell}:' if cell else ''}{line}"

    @property
    def scope(self) -> Function | ast.Module:
        """The function that runs it, or the module."""
        return next(node for node in self.file.around(self.node) if isinstance(node, Function | ast.Module))

    @property
    def call(self) -> ast.Call | None:
        """The call of it, if it is called there."""
        parent = self.file.parents[self.node]
        return parent if isinstance(parent, ast.Call) and parent.func is self.node else None


class WholeProject(ProjectFiles):
    """Excluded and git-ignored files count too, since an edit can break them as well."""

    def __init__(self, path: str, root: Path, sources: Sources) -> None:
        super().__init__(path, root, sources)
        self._matching: dict[str, list[File]] = {}

    @cached_property
    def _paths(self) -> list[str]:
        checkout = (folder for folder in (self.root, *self.root.parents) if (folder / ".git").exists())
        top = next(checkout, Path.cwd() if self.root.is_relative_to(Path.cwd()) else self.root)
        paths = list(itertools.islice(_source_files(top), _MOST_FILES + 1))
        if len(paths) > _MOST_FILES:
            raise Doubt(f"{display_path(top)} has more than {_MOST_FILES:,} files to search for users")
        return list(dict.fromkeys([self.main.path, *paths]))

    def matching(self, pattern: str) -> list[File]:
        if pattern not in self._matching:
            files = map(self.file, self._paths)
            self._matching[pattern] = [file for file in files if re.search(pattern, file.source.original, re.MULTILINE)]
        return self._matching[pattern]

    def uses(self, name: str, scope: ast.AST, home: File) -> list[Use]:
        """The reads of a variable of that scope. Raises `Doubt` if there may be others that cannot be followed."""
        found = [Use(node, home) for node in reads(name, scope)]
        if scope is home.tree:
            found += self.imported_uses(name, home)
        return [use for use in dict.fromkeys(found) if not _is_for_tpulint(use)]

    def imported_uses(self, name: str, home: File) -> Iterator[Use]:
        names = [name]
        for word in names:
            for file in self.matching(rf"\b{word}\b"):
                if file is home or _module_name(home) in file.source.original or not file.tree.body:
                    _check_for_hidden_use(word, file)
                for each in imports_in(file.parents, file.path):
                    if each.member == word and each.name not in names and self._is(self.follow(each), name, home):
                        names.append(each.name)
                for node in file.parents:
                    is_read = isinstance(getattr(node, "ctx", None), ast.Load) and last_name(node) == word
                    if is_read and self._may_mean(Use(node, file), name, home):
                        yield Use(node, file)

    def export_of(self, name: str, home: File) -> Use | None:
        """Where a package offers the global to code outside the project."""
        for file in self.matching(rf"\b{name}\b"):
            listed = (node for statement in file.top_level.get("__all__", ()) for node in ast.walk(statement))
            offers: list[ast.AST] = [node for node in listed if getattr(node, "value", None) == name]
            if file is not home and Path(file.path).name == "__init__.py":
                offers += file.top_level.get(name, ())
            if offers and self._is(self.resolve(file, name), name, home):
                return Use(offers[0], file)
        return None

    def _may_mean(self, use: Use, name: str, home: File) -> bool:
        first, *attributes = dotted_name(use.node, lambda _: "?").split(".")
        scopes = (node for node in use.file.around(use.node) if isinstance(node, Function | ast.Module))
        scope = next((each for each in scopes if first in variables(each)), use.file.tree)
        statements = [node for node, _ in bindings_in(scope).get(first, ())]
        imports = [each for each in imports_in(statements, use.file.path) if each.name == first]
        found = [referent for each in imports for referent in self.follow(each)]
        if scope is use.file.tree:
            found += self.resolve(use.file, first)
        if members := self.members(found, attributes):
            return self._is(members, name, home)
        # A module that importlib or a fixture gave.
        return bool(attributes and use.call) and use.file is not home and _module_name(home) in use.file.source.text

    def _is(self, candidates: list[Referent], name: str, home: File) -> bool:
        """An import that leads nowhere may work through `sys.path`, so it counts if its names agree."""
        return any(
            (isinstance(each, Symbol) and each.name == name and _is_same(each.file, home))
            or (isinstance(each, Library) and each.name.endswith(f".{name}") and self._may_be_in(each, home))
            for each in candidates
        )

    def _may_be_in(self, library: Library, home: File) -> bool:
        return not self.is_installed(library.name) and not set(library.name.split(".")[:-1]).isdisjoint(
            Path(home.path).with_suffix("").parts
        )


def variables(scope: Function | ast.Module) -> set[str]:
    """Those that belong to it."""
    if isinstance(scope, ast.Module):
        return bound_names(scope.body)
    own = {node.arg for node in ast.iter_child_nodes(scope.args) if isinstance(node, ast.arg)}
    return (own | bound_names(ast.iter_child_nodes(scope))) - declared_outside(scope)


def declared_outside(scope: ast.AST) -> set[str]:
    return {name for node in ast.walk(scope) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}


def reads(name: str, node: ast.AST) -> Iterator[ast.Name]:
    """Also those in nested functions that have no variable of that name."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and child.id == name and isinstance(child.ctx, ast.Load):
            yield child
        elif isinstance(child, Function) and name in variables(child):
            yield from reads(name, child.args)
        else:
            yield from reads(name, child)


def _source_files(top: Path) -> Iterator[str]:
    for folder, children, names in os.walk(top):
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".") and child not in _NOT_OURS
            if not any(Path(folder, child, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        )
        yield from filter(is_python_file, (os.path.join(folder, name) for name in sorted(names)))


def _module_name(file: File) -> str:
    path = Path(file.path)
    return path.parent.name if path.stem == "__init__" else path.stem


def _is_same(one: File, other: File) -> bool:
    return os.path.realpath(one.path) == os.path.realpath(other.path)


def _is_for_tpulint(use: Use) -> bool:
    return any(getattr(node, "name", "") == "tpulint_targets" for node in use.file.around(use.node))


def _check_for_hidden_use(word: str, file: File) -> None:
    shown = display_path(file.path)
    if not file.tree.body and re.search(rf"^[^#\n]*\b{word}\b", file.source.text, re.MULTILINE):
        raise Doubt(f"{shown} mentions `{word}` and cannot be parsed")
    # A magic may repeat its code, or run it where no parser follows.
    hidden = r"^\s*(>>>|\.\.\.) .*" + r"|^[^#\n]*%[a-z].*|^\s*%%timeit(?s:.*)" * bool(file.source.cells)
    if re.search(rf"({'' if file.source.skipped else hidden})\b{word}\b", file.source.original, re.MULTILINE):
        raise Doubt(f"a doctest or a magic in {shown} uses `{word}`")
    for call in file.calls:
        if last_name(call.func) == "getattr" and any(getattr(each, "value", None) == word for each in call.args[1:2]):
            raise Doubt(f"`{word}` is looked up by name at {Use(call, file)}")
