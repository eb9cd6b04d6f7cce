"""Patches a library once the script has imported it, since importing it beforehand would cost every other script."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, module: str, patch: Callable[[ModuleType], None]) -> None:
        self._module, self._patch, self._is_finding = module, patch, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._module or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                self._patch(sys.modules.get(name, module))

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def after_import(module: str, patch: Callable[[ModuleType], None]) -> None:
    if module in sys.modules:
        patch(sys.modules[module])
    else:
        sys.meta_path.insert(0, _Finder(module, patch))
