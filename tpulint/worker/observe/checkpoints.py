"""Ends the run at a checkpoint that native code could write over real files, or that is too large to go through."""

import functools
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import jax

from tpulint.base.units import memory

_MOST_MOVED = 2 * 2**30
_ORBAX_V1 = [f"{verb}{what}" for verb in ("save", "load") for what in ("", "_pytree", "_checkpointables")]
_GFILE = ("copy", "remove", "rename", "rmtree")
_NATIVE = {
    "orbax.checkpoint": [
        f"{kind}.{action}" for kind in ("Checkpointer", "AsyncCheckpointer") for action in ("save", "restore")
    ],
    "orbax.checkpoint.experimental.v1": [*_ORBAX_V1, *(f"{name}_async" for name in _ORBAX_V1)],
    "flax.training.checkpoints": ["save_checkpoint", "save_checkpoint_multiprocess"],
    "tensorstore": ["open", "KvStore.open"],
    "safetensors": ["serialize_file"],
    "torch": ["save"],
    "h5py": ["File.__init__"],
    "tensorflow": [
        "train.Checkpoint.write",
        "train.Checkpoint.save",
        "train.CheckpointManager.save",
        "saved_model.save",
        "io.gfile.GFile.write",
        *(f"io.gfile.{name}" for name in _GFILE),
    ],
}


def _only_reads(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return name == "h5py.File.__init__" and kwargs.get("mode", args[2] if len(args) > 2 else "r") == "r"


class _CheckpointHooks(importlib.abc.MetaPathFinder):
    def __init__(self, stop: Callable[[str, str], None], is_contained: bool) -> None:
        self._stop, self._is_contained = stop, is_contained
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _NATIVE or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                self.patch(name)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

    def patch(self, module: str) -> None:
        for dotted in _NATIVE[module]:
            *owners, attribute = dotted.split(".")
            owner = functools.reduce(lambda value, name: getattr(value, name, None), owners, sys.modules.get(module))
            if callable(function := getattr(owner, attribute, None)):
                setattr(owner, attribute, self._stopping(function, f"{module}.{dotted}"))

    def _stopping(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def stop_first(*args: Any, **kwargs: Any) -> Any:
            if not _only_reads(name, args, kwargs) and (why := self._objection([*args, *kwargs.values()])):
                self._stop(name.removesuffix(".__init__"), why)
            return function(*args, **kwargs)

        return stop_first

    def _objection(self, arguments: list[Any]) -> str:
        if not self._is_contained:
            return "whose native code could change real files"
        paths = [os.fspath(each) for each in arguments if isinstance(each, str | os.PathLike)]
        if any("://" in path for path in paths):
            return "which needs the network"
        # Zeros take no memory until something reads them all.
        held, stored = sum(array.nbytes for array in jax.live_arrays()), sum(map(_bytes_under, paths))
        return f"which would move up to {memory(max(held, stored))}" * (max(held, stored) > _MOST_MOVED)


def _bytes_under(folder: str) -> int:
    files = (os.path.join(below, name) for below, _, names in os.walk(folder) for name in names)
    return sum(os.lstat(file).st_size for file in files)


def stop_at_checkpoints(stop: Callable[[str, str], None], *, is_contained: bool) -> None:
    """`stop` is told the function's name and the reason, and does not return."""
    hooks = _CheckpointHooks(stop, is_contained)
    sys.meta_path.insert(0, hooks)
    for module in _NATIVE.keys() & sys.modules.keys():
        hooks.patch(module)
