"""Stands in for packages that are not installed, so that a file loads when its model does not use them."""

import ast
import builtins
import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType, ModuleType, TracebackType
from typing import Any, NoReturn

from tpulint.source.text import Unreadable, read_source
from tpulint.worker.runtime.frames import is_user_file

IMPORT_ERRORS = frozenset({"ImportError", "ModuleNotFoundError", "Exception", "BaseException"})


class Imports:
    """The state of the user's imports in this process."""

    def __init__(self) -> None:
        self.search: list[Path] = []
        """Folders of the project to try for a package that is not on the path."""
        self.stood_in: dict[str, None] = {}
        self.defining = 0

    @contextlib.contextmanager
    def definitions(self) -> Iterator[None]:
        """While classes and functions are being defined, a stand-in may be called, as a decorator or a default."""
        self.defining += 1
        try:
            yield
        finally:
            self.defining -= 1


USER_IMPORTS = Imports()


class StandIn:
    """Any attribute of a missing package. It can be named, subclassed and used in a type, but it computes nothing."""

    def __init__(self, name: str, missing: str, caller: FrameType | None = None) -> None:
        caller = caller or sys._getframe(2)
        self.__dict__.update(_name=name, _missing=missing)
        self.__dict__["_named_at"] = TracebackType(None, caller, caller.f_lasti, caller.f_lineno)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        message = f"No module named {self._missing!r}, and the code needs {self._name}"
        error = ModuleNotFoundError(message, name=self._missing)
        # When a library trips over it, the line that named it is the only one of the user's to show.
        raise error if is_user_file(sys._getframe(1).f_code.co_filename) else error.with_traceback(self._named_at)

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return "999.0.0"
        if name == "__all__":
            return []
        if name.startswith("_"):
            raise AttributeError(name)
        return self.__dict__.setdefault(name, StandIn(f"{self._name}.{name}", self._missing))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._name.endswith(".dataclass"):
            return dataclasses.dataclass(*args, kw_only=True)
        if len(args) == 1 and (inspect.isfunction(args[0]) or inspect.isclass(args[0])) and USER_IMPORTS.defining:
            return args[0]
        if len(args) == 1 and dataclasses.is_dataclass(args[0]) and self._name.endswith((".cli", ".parse")):
            # A command-line parser, such as tyro's, would give the defaults.
            return args[0]() if inspect.isclass(args[0]) else args[0]
        return self if USER_IMPORTS.defining else self._refuse()

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        members = {"__init_subclass__": classmethod(lambda cls, **options: None), "__init__": self._refuse}
        return (type(self._name.rpartition(".")[2], (), members),)

    def __getitem__(self, item: Any) -> "StandIn":
        return self

    def __or__(self, other: Any) -> Any:
        return Any

    __ror__ = __or__

    def __instancecheck__(self, instance: Any) -> bool:
        return False

    def __iter__(self) -> Iterator[Any]:
        return iter(()) if USER_IMPORTS.defining else self._refuse()

    __array__ = __index__ = __int__ = __float__ = __len__ = __enter__ = __exit__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse

    def __bool__(self) -> bool:
        return True if USER_IMPORTS.defining else self._refuse()

    def __repr__(self) -> str:
        return f"<{self._name}, from a package that is not installed>"


@functools.cache
def _lines_that_expect_failure(path: str) -> frozenset[int]:
    try:
        tree = read_source(Path(path)).parse()
    except Unreadable:
        return frozenset()
    return frozenset(
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Try)
        and any(not h.type or IMPORT_ERRORS & {getattr(n, "id", "") for n in ast.walk(h.type)} for h in node.handlers)
        for line in range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
    )


def _find_in_project(name: str) -> bool:
    package, part = [*name.split("."), ""][:2]
    for folder in USER_IMPORTS.search:
        # A repository may itself be the package, under a folder name that has been added to.
        if (
            part
            and package in folder.name.replace("-", "_")
            and (folder / part).is_dir()
            and not (folder / package).exists()
        ):
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(folder)]
            return True
        if str(folder) not in sys.path and ((folder / package).is_dir() or (folder / f"{package}.py").is_file()):
            sys.path.append(str(folder))
            return True
    return False


def import_or_stand_in(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType | StandIn:
    """The `__import__` of the user's code only. Libraries keep the real one, and so their own fallbacks."""
    package = name.partition(".")[0]
    try:
        return builtins.__import__(name, globals, locals, fromlist, level)
    except ImportError as error:
        # A library may answer a missing package with an ImportError of its own.
        chain = (error, error.__cause__, error.__context__)
        missing = next((each.name for each in chain if isinstance(each, ModuleNotFoundError)), None) or ""
        # An optional part of an installed library, such as flax.metrics.tensorboard, may need a missing package.
        for_a_part = "." not in missing and bool(fromlist or "." in name) and package in sys.modules
        if level or not missing or not (missing == package or for_a_part or _is_absent_part(missing, name)):
            raise
        if missing == package and _find_in_project(name):
            return import_or_stand_in(name, globals, locals, fromlist, level)
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_filename == __file__:
            caller = caller.f_back
        if caller.f_lineno in _lines_that_expect_failure(caller.f_code.co_filename):
            raise
    USER_IMPORTS.stood_in[missing] = None
    if for_a_part and not fromlist:
        parent, _, part = name.rpartition(".")
        if parent in sys.modules:
            setattr(sys.modules[parent], part, StandIn(name, missing, caller))
        return sys.modules[package]
    stand_in = StandIn(name if fromlist else package, missing, caller)
    vars(stand_in).update(
        {key: value for key, value in vars(sys.modules.get(name, stand_in)).items() if key in (fromlist or ())}
    )
    return stand_in


def _is_absent_part(missing: str, name: str) -> bool:
    """Whether the missing module is part of a namespace package, as `google.cloud` is."""
    parent = sys.modules.get(missing.rpartition(".")[0])
    return f"{name}.".startswith(f"{missing}.") and parent is not None and not getattr(parent, "__file__", None)
