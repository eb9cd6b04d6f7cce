"""Stands in for the packages that the user's code imports and that are not installed, or cannot work offline."""

import builtins
import importlib.util
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tpulint.worker.observe.standins import call_site
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.standins.missing import Missing, package
from tpulint.worker.runtime.frames import is_user_file
from tpulint.worker.runtime.standins import IMPORT_ERRORS

_FRAMEWORKS = frozenset({"jax", "numpy", "flax", "haiku", "equinox", "optax"})
_CLIENTS = frozenset(
    {"aim", "clearml", "comet_ml", "mlflow", "neptune", "swanlab", "trackio", "tensorboardX"}
    | {"google.cloud", "gcsfs", "boto3", "s3fs"}
)
"""Trackers and clouds that have no switch to keep them from waiting for their server."""


class Imports:
    def __init__(self, folders: Sequence[Path], offline: Collection[str], *, has_network: bool) -> None:
        """`folders` may hold packages of the project's own that were never installed."""
        self._folders, self._real = folders, builtins.__import__
        self._offline = {*offline, *(() if has_network else _CLIENTS)}
        self._modules: dict[str, Missing] = {}

    def install(self) -> None:
        builtins.__import__ = self._import

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        frame, top = sys._getframe(1), name.partition(".")[0]
        # Libraries keep their own fallbacks.
        if level or not globals or not is_user_file(frame.f_code.co_filename):
            return self._real(name, globals, locals, fromlist, level)
        if (offline := self._offline_part(name)) and not self._is_own(top):
            return self._stand_in(name, offline, fromlist)
        self._prefer_working_tree(name, fromlist)
        try:
            module = self._real(name, globals, locals, fromlist, level)
        except ImportError as error:
            if self._found_in_project(top, error):
                return self._real(name, globals, locals, fromlist, level)
            missing = self._missing(name, error)
            if not missing or call_site.is_handled(frame, IMPORT_ERRORS):
                raise
            return self._stand_in(name, missing, fromlist)
        is_namespace = (
            isinstance(module, ModuleType) and not vars(module).get("__file__") and name not in sys.builtin_module_names
        )
        if fromlist and is_namespace and not self._is_own(top) and not call_site.is_handled(frame, IMPORT_ERRORS):
            for part in fromlist:
                if part != "*" and not hasattr(module, part) and top not in sys.stdlib_module_names:
                    LEDGER.note(f"{name}.{part}")
                    setattr(module, part, package(f"{name}.{part}", f"{name}.{part}"))
        return module

    def _offline_part(self, name: str) -> str | None:
        return next((each for each in self._offline if f"{name}.".startswith(f"{each}.")), None)

    def _prefer_working_tree(self, name: str, fromlist: Sequence[str] | None) -> None:
        """An installed copy of the script's own package is not what the user is editing."""
        top, _, rest = name.partition(".")
        part = rest.partition(".")[0] or next(iter(fromlist or ()), "")
        if top in sys.modules or top in _FRAMEWORKS or not part:
            return
        for folder in (each for each in self._folders if each.name == top):
            found = importlib.util.find_spec(top)
            places = (found and found.submodule_search_locations) or ()
            if (
                places
                and not any(is_user_file(os.path.join(each, "_")) for each in places)
                and any(folder.glob(f"{part}*"))
            ):
                sys.modules[top] = module = ModuleType(top)
                module.__path__ = [str(folder)]
                if (first := folder / "__init__.py").is_file():
                    module.__file__, module.__package__ = str(first), top
                    exec(compile(first.read_bytes(), first, "exec"), vars(module))
                return

    def _found_in_project(self, top: str, error: ImportError) -> bool:
        if error.name != top or not isinstance(error, ModuleNotFoundError):
            return False
        for folder in self._folders:
            if str(folder) not in sys.path and (
                any((folder / top).glob("**/*.py")) or (folder / f"{top}.py").is_file()
            ):
                sys.path.append(str(folder))
                return True
        return False

    def _is_own(self, top: str) -> bool:
        module = sys.modules.get(top)
        paths = [*vars(module).get("__path__", ()), vars(module).get("__file__")] if module else []
        return any(path and is_user_file(os.path.join(path, "_")) for path in paths)

    def _missing(self, name: str, error: ImportError) -> str | None:
        """The package whose absence is to be made up for, if that is what the error comes to."""
        top, traceback = name.partition(".")[0], error.__traceback__
        while traceback:
            if is_user_file(traceback.tb_frame.f_code.co_filename):
                # One of the user's modules has already been refused it.
                return None
            traceback = traceback.tb_next
        # A library may answer a missing package with an ImportError of its own.
        chain = (error, error.__cause__, error.__context__)
        missing = next((each.name for each in chain if isinstance(each, ModuleNotFoundError) and each.name), None)
        if not missing or missing.partition(".")[0] in _FRAMEWORKS | sys.stdlib_module_names or self._is_own(top):
            return None
        return missing

    def _stand_in(self, name: str, missing: str, fromlist: Sequence[str] | None) -> Any:
        LEDGER.note(missing)
        top, *parts = name.split(".")
        real = None if self._offline_part(name) else sys.modules.get(top)
        if real is None:
            found: Any = self._modules.setdefault(top, package(top, missing))
            for part in parts if fromlist else ():
                found = getattr(found, part)
            return found
        # An optional part of an installed library, such as its TensorBoard writer.
        if fromlist:
            found = package(name, missing)
            own = vars(sys.modules[name]) if name in sys.modules else {}
            found._node.members.update({key: own[key] for key in fromlist if key in own})
            return found
        owner = real
        for depth, part in enumerate(parts, 2):
            if part not in vars(owner):
                setattr(owner, part, package(".".join(name.split(".")[:depth]), missing))
                break
            owner = vars(owner)[part]
        return real
