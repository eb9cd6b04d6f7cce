"""Imports the project's files without running their jobs."""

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

from tpulint.source.text import Unreadable, read_source
from tpulint.worker.loading.references import SCOPE_ATTRIBUTE
from tpulint.worker.loading.scope import Names, Scope, Unbound
from tpulint.worker.loading.steps import IMPORTS, Step, dotted
from tpulint.worker.runtime.abstract import AbstractScope
from tpulint.worker.runtime.frames import claim, is_library_file
from tpulint.worker.runtime.standins import USER_IMPORTS
from tpulint.worker.runtime.surroundings import settle_flags


class Project(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds and loads the user's modules. Installed packages are imported as usual."""

    def __init__(self, workshop: AbstractScope, root: Path) -> None:
        self._workshop, self._root = workshop, root
        self._pinned: dict[str, Path] = {}
        sys.meta_path.insert(_path_finder_index(), self)

    def load(self, path: Path) -> ModuleType:
        claim(str(path))
        import_root, parts = _place(path)
        folders = [folder for folder in path.parents if folder == self._root or self._root in folder.parents]
        USER_IMPORTS.search += [option for folder in folders or [path.parent] for option in (folder, folder / "src")]
        USER_IMPORTS.search += [self._root, self._root / "src", self._root.parent][: 3 if folders else 2]
        if not is_library_file(str(path)):
            # After the standard library, so that a file called `random.py` does not break it.
            at = next((n for n, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
            if str(import_root) not in sys.path:
                sys.path.insert(at, str(import_root))
            if not self._is_free(parts, import_root):
                parts[0] = self._alias(parts, import_root, path)
            if path.stem != "__init__":
                self._pinned[".".join(parts)] = path
        return importlib.import_module(".".join(parts))

    @staticmethod
    def _is_free(parts: list[str], import_root: Path) -> bool:
        taken = sys.modules.get(parts[0])
        if taken:
            homes = [getattr(taken, "__file__", None) or "", *getattr(taken, "__path__", ())]
            return any(import_root in Path(home).parents for home in homes)
        libraries = ("jax", "flax", "equinox", "haiku", "optax", "numpy", "__main__")
        return parts[0] not in sys.stdlib_module_names and (len(parts) > 1 or parts[0] not in libraries)

    @staticmethod
    def _alias(parts: list[str], import_root: Path, path: Path) -> str:
        name = f"{parts[0]}_{len(sys.modules)}"
        if len(parts) > 1 or path.stem == "__init__":
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(import_root / parts[0])]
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
        tree = _parse(Path(path))
        scope = Scope(tree.body, path, self._workshop, vars(module))
        vars(module).update({SCOPE_ATTRIBUTE: scope, "__builtins__": Names(scope.lookup, scope.hidden)})
        vars(module).update(__doc__=ast.get_docstring(tree, clean=False), __getattr__=_lazy_attributes(scope))
        with USER_IMPORTS.definitions():
            for index, step in enumerate(scope.steps):
                if _runs_on_load(step, scope):
                    self._load_step(scope, index)
                else:
                    scope.apply_settings(index)
        for name in list(scope.setters):
            if all(scope.steps[index].is_definition for index in scope.setters[name]):
                with contextlib.suppress(Exception, SystemExit):
                    scope.lookup(name)

    @staticmethod
    def _load_step(scope: Scope, index: int) -> None:
        step = scope.steps[index]
        # A package's own imports pull in all its parts, so a broken one matters only to those who use it.
        fatal = isinstance(step.node, (*IMPORTS, ast.Raise)) and not scope.path.endswith("__init__.py")
        hook = vars(sys.modules[scope.namespace["__name__"]])["__getattr__"]
        try:
            if scope.is_reached(index):
                scope.run(index)
        except (Exception, SystemExit):
            # Any other error is kept, and raised when something needs the step.
            if fatal and not step.conditions:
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


def _path_finder_index() -> int:
    finders: list[Any] = sys.meta_path
    return finders.index(importlib.machinery.PathFinder)


def _runs_on_load(step: Step, scope: Scope) -> bool:
    if step.is_setting or step.in_main or step.in_block:
        return False
    if isinstance(step.node, ast.Raise):
        return not step.conditions
    if step.is_definition:
        return True
    # `Layer.apply = ...`, on something imported, is seen by other files; no lookup here would lead to it.
    imported = [n for n in step.changes if any(scope.steps[i].is_definition for i in scope.setters[n])]
    return bool(imported) and isinstance(step.node, ast.Assign) and bool(dotted(step.node.targets[0]))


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
        if not all(scope.steps[index].in_main or scope.steps[index].in_block for index in setters):
            with contextlib.suppress(Exception, SystemExit):
                scope.namespace[name] = scope.lookup(name)
    return [name for name in scope.namespace if not name.startswith("_")]


def _place(path: Path) -> tuple[Path, list[str]]:
    """The folder from which the file is imported, and the parts of its module's name."""
    tree = _parse(path)
    depth = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    parts, folder = [] if path.stem == "__init__" else [path.stem.replace(".", "_")], path.parent
    if parts and (path.suffix == ".ipynb" or (path.with_suffix("") / "__init__.py").is_file()):
        # An import of its name means something else: Python imports no notebook, and prefers a package.
        parts[0] += "_script"
    while folder != folder.parent and "." not in folder.name and (depth > 0 or (folder / "__init__.py").is_file()):
        parts.insert(0, folder.name)
        folder, depth = folder.parent, depth - 1
    return folder, parts or [path.stem]
