"""Looks through the file and its neighbours for calls that show how a model is built and fed."""

import ast
import contextlib
import functools
import inspect
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tpulint.source.syntax import calls_in, dotted_name
from tpulint.source.text import read_or_empty
from tpulint.worker.discovery.config_files import entries_of
from tpulint.worker.discovery.sites import CallSite, sites_in
from tpulint.worker.discovery.unapplied import unapplied
from tpulint.worker.loading.keras_models import policy_kept
from tpulint.worker.loading.loader import ProjectLoader
from tpulint.worker.loading.references import ScopedNode
from tpulint.worker.loading.scope import Scope, browsing, scope_of
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.runtime.surroundings import settings_kept
from tpulint.worker.tracing.tracer import CAUGHT

CONFIG_NAME = re.compile(r"\w*(config|cfg|hparams|hps)|conf|args|opts?|c", re.IGNORECASE)
_CONFIG_FILES = ("configs/default.py", "config/default.py", "configs/base.py", "config.py", "configs.py")
_SCRIPT_NAMES = ("*train*.py", "main*.py", "run*.py")
_MOST_FILES, _MOST_NEIGHBOURS = 3000, 4


def is_test(path: str | Path) -> bool:
    return bool(re.fullmatch(r"test_.*|.*_test|tests?", Path(path).stem))


class Evidence:
    def __init__(self, home: Scope, project: ProjectLoader, root: Path) -> None:
        self._home, self._project, self._root = home, project, root
        self._folder = Path(home.path).parent
        self.missing_packages: dict[str, str] = {}
        """Missing packages that kept a model's arguments from being read, each with the place that needs it."""
        self._only_tried: set[Path] = set()
        """Config files that were loaded in case they fit, and that no code asked for."""

    def note_missing_package(self, error: BaseException, place: str) -> None:
        if isinstance(error, ModuleNotFoundError) and error.name:
            self.missing_packages.setdefault(error.name, place)

    def _load(self, path: Path) -> Scope | None:
        try:
            # A training script's Keras policy is the model's, and a test's is not.
            with settings_kept(), policy_kept() if is_test(path) else contextlib.nullcontext():
                return scope_of(self._project.load(path))
        except CAUGHT:
            return None

    @functools.cached_property
    def _candidates(self) -> dict[Path, str]:
        """The files that import this one, nearest first, and training scripts before tests."""
        return self._importers("*.py")

    def _importers(self, *patterns: str) -> dict[Path, str]:
        home = Path(self._home.path)
        module = home.parent.name if home.stem == "__init__" else home.stem
        imports = re.compile(rf"^\s*(from|import)\b.*\b({re.escape(module)}|{re.escape(home.parent.name)})\b", re.M)
        folders = [self._folder, *(self._folder / name for name in ("tests", "scripts"))]
        if (self._folder / "__init__.py").exists() or self._folder.name in ("models", "src"):
            above = [f for f in self._folder.parents if f.is_relative_to(self._root)][:3]
            folders += [f / name for f in above for name in ("", "tests", "scripts", "examples")]
        texts = {}
        paths = [path for folder in folders for pattern in patterns for path in entries_of(folder, pattern)]
        for path in paths[:_MOST_FILES]:
            with contextlib.suppress(OSError):
                if path != home and imports.search(text := path.read_text(errors="replace")):
                    texts[path] = text
        order = sorted(texts, key=lambda path: (is_test(path), not re.search("train|main|run", path.stem)))
        return {path: texts[path] for path in order}

    def sites(self, names: Collection[str]) -> Iterator[CallSite]:
        """Every call in this file, then in each neighbour that mentions one of the names."""
        yield from self._sites_of(self._home)
        mention = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b|model\.init\(")
        paths = [path for path, text in self._candidates.items() if mention.search(text)]
        for scope in filter(None, map(self._load, paths[:_MOST_NEIGHBOURS])):
            yield from self._sites_of(scope)

    @functools.cache  # noqa: B019
    def _sites_of(self, module: Scope) -> list[CallSite]:
        """A function is entered through a call to it where there is one, which gives its parameters their values."""
        sites: list[CallSite] = []
        entered: set[ast.AST] = set()

        def visit(scope: Scope, depth: int) -> None:
            if scope.parent:
                self._assume_config(scope)
            for site in sites_in(scope):
                sites.append(site)
                function = scope.callee_of(site.call, site.position)
                if function and function.scope.path == module.path and function.node not in entered and depth < 5:
                    entered.add(function.node)
                    visit(scope.enter(function, site.call, site.position), depth + 1)
            functions = [
                ScopedNode(scope, node, position)
                for position, statement in enumerate(scope.statements)
                for node in (
                    _test_methods(statement.node) if isinstance(statement.node, ast.ClassDef) else [statement.node]
                )
                if isinstance(node, ast.FunctionDef)
            ]
            called = {dotted_name(n.func) for f in functions for n in calls_in(f.node)}
            for function in sorted(functions, key=lambda function: getattr(function.node, "name", "") in called):
                if function.node not in entered:
                    entered.add(function.node)
                    visit(scope.enter(function), depth + 1)

        visit(module, 0)
        return sites

    def _assume_config(self, scope: Scope) -> None:
        """A `config` that nobody is seen to pass is the project's default one."""
        for name in scope.arguments:
            if CONFIG_NAME.fullmatch(name):
                scope.fallbacks[name] = self._default_config

    def _default_config(self) -> Any:
        if not self.config:
            raise LookupError("no config file was found")
        self._only_tried.discard(Path(os.path.abspath(self._folder / self.config[1])))
        return self.config[0]

    @functools.cached_property
    def _config_folders(self) -> list[Path]:
        return [self._folder, *(f for f in list(self._folder.parents)[:1] if f.is_relative_to(self._root))]

    def _configs_in(self, paths: Iterable[Path], names: str) -> Iterator[tuple[Any, str]]:
        for path in paths:
            self._only_tried |= {path}.difference(self._project.loaded)
            scope = self._load(path) if path.is_file() and str(path) != self._home.path else None
            for name in [name for name in scope.setters if re.fullmatch(names, name)] if scope else ():
                assert scope
                shown = os.path.relpath(path, self._folder)
                try:
                    with browsing(), settings_kept():
                        value = scope.lookup(name)
                        if inspect.ismodule(value) or (callable(value) and not definition_of(value)):
                            continue
                        made = scope.abstract_scope.build(value) if callable(value) else value
                except CAUGHT as error:
                    self.note_missing_package(error, shown)
                else:
                    yield made, shown

    @functools.cached_property
    def config(self) -> tuple[Any, str] | None:
        """The object that the project's config file makes, and that file."""
        paths = [folder / name for folder in self._config_folders for name in _CONFIG_FILES]
        paths += entries_of(self._folder / "configs", "[!_]*.py")[:1]
        return next(self._configs_in(paths, "get_config|config|CONFIG|cfg|Config"), None)

    def other_configs(self, keys: Collection[str]) -> Iterator[tuple[Any, str]]:
        """Those from the files in `configs/` that mention all of these keys."""
        folders = [each for folder in self._config_folders for each in entries_of(folder, "config*")]
        paths = [path for folder in folders for path in entries_of(folder, "[!_]*.py")]
        texts = {path: path.read_text(errors="replace") for path in paths if os.access(path, os.R_OK)}
        fitting = [path for path, text in texts.items() if all(key in text for key in keys)]
        return self._configs_in(fitting[:_MOST_NEIGHBOURS], r"get_(?!test)\w*config")

    def not_applied(self, found: str) -> Iterator[str]:
        """`found` says where the traced calls' arguments came from."""
        home, loaded = Path(self._home.path), [path for path in self._project.loaded if not is_test(path)]
        texts = {path: read_or_empty(str(path), {}).text for path in (home, *loaded)}
        code = "\n".join(text for path, text in texts.items() if path not in self._only_tried)
        imports = " ".join(re.findall(r"(?m)^\s*(?:from|import) .*", code))
        unused = {
            path
            for path in self._only_tried
            if os.path.relpath(path, self._folder) not in found and path.stem not in re.findall(r"\w+", imports)
        }
        applied = {*map(Path, self._project.opened), *loaded} - unused
        # A file that is read here is one whose every edit has the model traced again.
        importers = self._candidates if "_candidates" in vars(self) else self._importers(*_SCRIPT_NAMES)
        scripts = {home: texts[home]} | {path: text for path, text in importers.items() if not is_test(path)}
        return unapplied(home, self._root, scripts, code, applied)


def _test_methods(node: ast.ClassDef) -> list[ast.stmt]:
    return node.body if "Test" in node.name else []
