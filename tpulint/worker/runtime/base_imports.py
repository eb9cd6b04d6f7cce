"""For the base of `tpulint diff`: what would be imported from the working tree comes from the base's checkout.

An editable install, `PYTHONPATH` and a script's own `sys.path` all lead to the working tree by an absolute path.
"""

import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from importlib import machinery
from types import ModuleType
from typing import Any

from tpulint.base.paths import CHECKOUT_VARIABLE

_INSTALLED = {"site-packages", "dist-packages"}
_PYTHONS_OWN = (machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder)


def import_from_base() -> None:
    if CHECKOUT_VARIABLE not in os.environ:
        return
    checkout = _Checkout(*json.loads(os.environ.pop(CHECKOUT_VARIABLE)))
    sys.path[:] = map(checkout.moved, sys.path)
    sys.path_hooks.insert(0, checkout.finder_for)
    sys.path_importer_cache.clear()
    sys.meta_path[:] = [each if each in _PYTHONS_OWN else _MovedFinder(each, checkout) for each in sys.meta_path]


class _Checkout:
    def __init__(self, working_tree: str, folder: str) -> None:
        self._working_tree, self._folder = working_tree + os.sep, folder + os.sep
        self._standard_library = os.path.dirname(os.path.realpath(os.__file__)) + os.sep

    def moved(self, path: str) -> str:
        real = os.path.realpath(path) + os.sep
        is_moved = (os.path.abspath(path) + os.sep).startswith(self._folder)
        # An environment, or Python itself, may lie in the working tree.
        is_installed = _INSTALLED.intersection(real.split(os.sep)) or real.startswith(self._standard_library)
        if is_moved or is_installed or not real.startswith(self._working_tree):
            return path
        return os.path.normpath(self._folder + real.removeprefix(self._working_tree))

    def finder_for(self, entry: str) -> Any:
        if (moved := self.moved(entry)) == entry or not os.path.isdir(entry):
            raise ImportError
        return machinery.FileFinder(
            moved,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        )


class _MovedFinder:
    """setuptools, for one, installs a finder that maps each package's name to its folder."""

    def __init__(self, finder: Any, checkout: _Checkout) -> None:
        self._finder, self._checkout = finder, checkout

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        spec: machinery.ModuleSpec | None = self._finder.find_spec(name, path, target)
        if not (spec and spec.origin and spec.has_location):
            return spec
        if (origin := self._checkout.moved(spec.origin)) == spec.origin:
            return spec
        return importlib.util.spec_from_file_location(name, origin) if os.path.exists(origin) else None
