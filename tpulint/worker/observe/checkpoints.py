"""Keeps a script going at a checkpoint that is not there, is too large, or that native code could write for real."""

import functools
import os
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

import jax

from tpulint.base.units import memory
from tpulint.worker.observe.after_import import after_import
from tpulint.worker.observe.standins.answers import is_state, placeholders_like
from tpulint.worker.observe.standins.graph import symbols_in
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.standins.missing import contents_of
from tpulint.worker.observe.standins.tensor import Fields

_Action = Literal["save", "restore", "open"]
"""A save can be skipped and a restore answered. What is opened may be read or written, so the run must stop there."""
_MOST_MOVED = 2 * 2**30
_ORBAX_CLASSES = ("Checkpointer", "AsyncCheckpointer", "CheckpointManager")
_ORBAX_V1 = ("", "_pytree", "_checkpointables")
_NATIVE: dict[str, dict[str, _Action]] = {
    "orbax.checkpoint": {f"{kind}.{action}": action for kind in _ORBAX_CLASSES for action in ("save", "restore")},
    "orbax.checkpoint.experimental.v1": {
        **{f"save{what}": "save" for what in _ORBAX_V1},
        **{f"load{what}": "restore" for what in _ORBAX_V1},
        **{f"{verb}{what}_async": "open" for verb in ("save", "load") for what in _ORBAX_V1},
    },
    "flax.training.checkpoints": {
        "save_checkpoint": "save",
        "save_checkpoint_multiprocess": "save",
        "restore_checkpoint": "restore",
    },
    "equinox": {"tree_deserialise_leaves": "restore"},
    "tensorstore": {"open": "open", "KvStore.open": "open"},
    "safetensors": {"serialize_file": "save"},
    "torch": {"save": "save"},
    "h5py": {"File.__init__": "open"},
    "tensorflow": {
        **{f"train.{name}": "save" for name in ("Checkpoint.write", "Checkpoint.save", "CheckpointManager.save")},
        "saved_model.save": "save",
        **{f"io.gfile.{name}": "save" for name in ("GFile.write", "copy", "remove", "rename", "rmtree")},
    },
}


def _only_reads(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return name == "h5py.File" and kwargs.get("mode", args[2] if len(args) > 2 else "r") == "r"


class _Checkpoints:
    def __init__(self, stop: Callable[[str, str], None], is_contained: bool) -> None:
        self._stop, self._is_contained = stop, is_contained

    def patch(self, module: ModuleType) -> None:
        for dotted, action in _NATIVE[module.__name__].items():
            *owners, attribute = dotted.split(".")
            owner: Any = module
            for each in owners:
                owner = getattr(owner, each, None)
            if callable(function := getattr(owner, attribute, None)):
                name = f"{module.__name__}.{dotted}".removesuffix(".__init__")
                setattr(owner, attribute, self._guarding(function, name, action))
        if manager := getattr(module, "CheckpointManager", None):
            manager.__init__ = self._in_scratch_folder(manager.__init__)

    def _guarding(self, function: Callable[..., Any], name: str, action: _Action) -> Callable[..., Any]:
        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            given = [*args, *kwargs.values()]
            why = "" if _only_reads(name, args, kwargs) else self._objection(given)
            if why and action == "open":
                self._stop(name, why)
            if action == "save" and (why or LEDGER.is_flowing):
                LEDGER.note(f"{name}, {why}" if why else name)
                return True
            try:
                if not why:
                    return function(*args, **kwargs)
            except (FileNotFoundError, ValueError, AssertionError) as error:
                if action != "restore" or not _is_absent(error):
                    raise
            LEDGER.note(f"{name}, {why or 'which found no checkpoint'}")
            target = next(filter(is_state, map(_asked_for, given)), None)
            return contents_of("the checkpoint") if target is None else placeholders_like(target)

        return guarded

    def _in_scratch_folder(self, initialise: Callable[..., None]) -> Callable[..., None]:
        """A manager lists and makes its folder as it starts. In an empty one, the script starts afresh."""

        @functools.wraps(initialise)
        def starting(manager: Any, directory: Any, *args: Any, **kwargs: Any) -> None:
            if any(symbols_in([directory])) or "://" in os.fspath(directory):
                LEDGER.note(str(directory))
                directory = tempfile.mkdtemp()
            initialise(manager, directory, *args, **kwargs)

        return starting

    def _objection(self, arguments: list[Any]) -> str:
        if not self._is_contained:
            return "whose native code could change real files"
        paths = [os.fspath(each) for each in arguments if isinstance(each, str | os.PathLike)]
        if any("://" in path for path in paths):
            return "which needs the network"
        # Zeros take no memory until something reads them all.
        held, stored = sum(array.nbytes for array in jax.live_arrays()), sum(map(_bytes_under, paths))
        return f"which would move up to {memory(max(held, stored))}" * (max(held, stored) > _MOST_MOVED)


def _is_absent(error: Exception) -> bool:
    said = str(error).lower()
    return isinstance(error, FileNotFoundError) or any(w in said for w in ("not found", "not exist", "no checkpoint"))


def _asked_for(argument: Any) -> Any:
    """The tree that a restore is to be shaped like, out of Orbax's wrappers."""
    if not type(argument).__module__.startswith("orbax"):
        return argument
    if hasattr(type(argument), "items"):
        return Fields({key: _asked_for(part) for key, part in argument.items()})
    item = getattr(argument, "item", None)
    return contents_of("the checkpoint") if item is None and "Restore" in type(argument).__name__ else item


def _bytes_under(folder: str) -> int:
    files = (os.path.join(below, name) for below, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(file).st_size for file in files)


def guard_checkpoints(stop: Callable[[str, str], None], *, is_contained: bool) -> None:
    """`stop` is told the function's name and the reason, and does not return."""
    checkpoints = _Checkpoints(stop, is_contained)
    for module in _NATIVE:
        after_import(module, checkpoints.patch)
    after_import("etils.epath.gpath", _keep_paths_local)


def _keep_paths_local(paths: ModuleType) -> None:
    """A bucket becomes an empty folder. Its name is a relative path, so the guard takes what is written there."""
    backend = paths._GPath._backend

    def local_backend(path: Any) -> Any:
        if path._uri_scheme is None:
            return backend.fget(path)
        LEDGER.note("/".join(str(path).split("/")[:3]))
        return paths._PREFIX_TO_BACKEND[None]

    paths._GPath._backend = property(local_backend)
