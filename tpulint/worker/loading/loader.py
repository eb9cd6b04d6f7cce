"""The import hook that gives each of the project's modules a lazy `Scope`."""

import ast
import contextlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tpulint.source.bindings import imports_in
from tpulint.source.resolver import FRAMEWORKS, import_root, search_path
from tpulint.source.survey import HOOK
from tpulint.source.syntax import IMPORTS, dotted_name
from tpulint.source.text import Unreadable, read_source
from tpulint.worker.loading.in_full import FullRun
from tpulint.worker.loading.opened import watch_opened
from tpulint.worker.loading.references import LoadedModules
from tpulint.worker.loading.scope import SCOPE_ATTRIBUTE, Names, Scope, Unbound
from tpulint.worker.loading.statements import Statement
from tpulint.worker.runtime.abstract import AbstractScope
from tpulint.worker.runtime.frames import claim, is_library_file
from tpulint.worker.runtime.standins import USER_IMPORTS
from tpulint.worker.runtime.surroundings import settle_flags


class ProjectLoader(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds and loads the user's modules. Installed packages are imported as usual."""

    def __init__(self, abstract_scope: AbstractScope, main: str, root: Path) -> None:
        self._abstract_scope, self._resolver = abstract_scope, LoadedModules(main, root)
        self._pinned: dict[str, Path] = {}
        self._main, self._main_declares = main, False
        self.opened = watch_opened()
        finders: list[Any] = sys.meta_path
        finders.insert(finders.index(importlib.machinery.PathFinder), self)

    @property
    def loaded(self) -> list[Path]:
        """The project's modules, so far."""
        return list(map(Path, self._resolver.scopes))

    def load(self, path: Path) -> ModuleType:
        claim(str(path))
        folder, parts = _module_name(path)
        USER_IMPORTS.search += search_path(str(path), self._resolver.root)
        if not is_library_file(str(path)):
            # After the standard library, so that a file called `random.py` does not break it.
            at = next((n for n, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
            if str(folder) not in sys.path:
                sys.path.insert(at, str(folder))
            if not self._is_free(parts, folder):
                parts[0] = self._alias(parts, folder, path)
            if path.stem != "__init__":
                self._pinned[".".join(parts)] = path
        return importlib.import_module(".".join(parts))

    @staticmethod
    def _is_free(parts: list[str], folder: Path) -> bool:
        """Whether the file can have its own module name without hiding a library or another loaded file."""
        taken = sys.modules.get(parts[0])
        if taken:
            homes = [getattr(taken, "__file__", None) or "", *getattr(taken, "__path__", ())]
            return any(folder in Path(home).parents for home in homes)
        is_reserved = len(parts) == 1 and parts[0] in (*FRAMEWORKS, "__main__")
        return parts[0] not in sys.stdlib_module_names and not is_reserved

    @staticmethod
    def _alias(parts: list[str], folder: Path, path: Path) -> str:
        name = f"{parts[0]}_{len(sys.modules)}"
        if len(parts) > 1 or path.stem == "__init__":
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(folder / parts[0])]
            sys.modules[name] = importlib.util.module_from_spec(spec)
        return name

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname in self._pinned:
            return importlib.util.spec_from_file_location(fullname, self._pinned[fullname], loader=self)
        spec = importlib.machinery.PathFinder.find_spec(fullname, path)
        if spec and spec.origin and spec.origin.endswith(".py") and not is_library_file(spec.origin):
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        path = str(module.__file__)
        tree = self._resolver.file(path).tree = _parse(Path(path))
        scope = self._resolver.scopes[path] = Scope(
            tree.body, path, self._resolver, abstract_scope=self._abstract_scope, namespace=vars(module)
        )
        vars(module).update({SCOPE_ATTRIBUTE: scope, "__builtins__": Names(scope.lookup, scope.hidden)})
        vars(module).update(__doc__=ast.get_docstring(tree, clean=False))
        declares = any(not scope.statements[index].in_main for index in scope.setters.get(HOOK, ()))
        self._main_declares |= declares and path == self._main
        # Discovery also loads neighbours, only to read their sizes.
        if declares and self._main_declares:
            scope.setters.clear()
            vars(module)["__builtins__"] = Names(scope.lookup, ())
            FullRun(scope).run(tree.body)
        else:
            self._load_lazily(scope)

    def _load_lazily(self, scope: Scope) -> None:
        scope.namespace["__getattr__"] = _lazy_attributes(scope)
        with USER_IMPORTS.definitions():
            for index, statement in enumerate(scope.statements):
                if _runs_on_load(statement, scope):
                    self._load_statement(scope, index)
                else:
                    scope.apply_settings(index)
        for name in list(scope.setters):
            if all(scope.statements[index].is_definition for index in scope.setters[name]):
                with contextlib.suppress(Exception, SystemExit):
                    scope.lookup(name)

    @staticmethod
    def _load_statement(scope: Scope, index: int) -> None:
        statement = scope.statements[index]
        # A package's own imports pull in all its parts, so a broken one matters only to those who use it.
        fatal = isinstance(statement.node, (*IMPORTS, ast.Raise)) and not scope.path.endswith("__init__.py")
        hook = vars(sys.modules[scope.namespace["__name__"]])["__getattr__"]
        try:
            if scope.is_reached(index):
                scope.run(index)
        except (Exception, SystemExit):
            # Any other error is kept, and raised when something needs the statement.
            if fatal and not statement.conditions:
                raise
        scope.namespace["__getattr__"] = hook
        settle_flags()


def _parse(path: Path) -> ast.Module:
    try:
        source = read_source(path)
        # So that `inspect` finds a notebook's code, not its JSON.
        linecache.cache[str(path)] = (len(source.text), None, [f"{line}\n" for line in source.lines], str(path))
        return source.own_tree()
    except Unreadable as error:
        raise SyntaxError(
            str(error).removeprefix("syntax error: "), (str(path), error.line, error.column, "")
        ) from None


def _runs_on_load(statement: Statement, scope: Scope) -> bool:
    if statement.is_setting or statement.in_main or statement.in_block:
        return False
    if isinstance(statement.node, ast.Raise):
        return not statement.conditions
    if statement.is_definition:
        return True
    # `Layer.apply = ...`, on something imported, is seen by other files; no lookup here would lead to it.
    imported = [n for n in statement.changes if any(scope.statements[i].is_definition for i in scope.setters[n])]
    return bool(imported) and isinstance(statement.node, ast.Assign) and bool(dotted_name(statement.node.targets[0]))


def _lazy_attributes(scope: Scope) -> Any:
    def __getattr__(name: str) -> Any:
        if name == "__all__" and name not in scope.setters:
            return _public_names(scope)
        with contextlib.suppress(Unbound):
            if name != "__getattr__":
                return scope.lookup(name)
        if "__getattr__" in scope.setters:
            return scope.run(scope.setters["__getattr__"][-1])["__getattr__"](name)
        raise AttributeError(f"module {scope.namespace['__name__']!r} has no attribute {name!r}")

    return __getattr__


def _public_names(scope: Scope) -> list[str]:
    """For `from module import *`, which needs every value at once."""
    for name, setters in list(scope.setters.items()):
        if not all(scope.statements[index].in_main or scope.statements[index].in_block for index in setters):
            with contextlib.suppress(Exception, SystemExit):
                scope.namespace[name] = scope.lookup(name)
    return [name for name in scope.namespace if not name.startswith("_")]


def _module_name(path: Path) -> tuple[Path, list[str]]:
    """The folder from which the file is imported, and the parts of its module's name."""
    levels = max((each.level for each in imports_in(ast.walk(_parse(path)))), default=0)
    folder, parts = import_root(path, levels), [] if path.stem == "__init__" else [path.stem.replace(".", "_")]
    if parts and (path.suffix == ".ipynb" or (path.with_suffix("") / "__init__.py").is_file()):
        # An import of its name means something else: Python imports no notebook, and prefers a package.
        parts[0] += "_script"
    return folder, [*path.parent.relative_to(folder).parts, *parts] or [path.stem]
