"""Has Keras load on the jax backend, and patches it once it has."""

import contextlib
import importlib.abc
import importlib.machinery
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from tpulint.source.keras_use import BACKEND_VARIABLE, OtherKeras, other_backend

_HOME_VARIABLE = "KERAS_HOME"


class NotOnJax(Exception):
    def __init__(self, other: OtherKeras) -> None:
        super().__init__(other.reason)
        self.other = other


def keras_package() -> Any:
    """Keras 3, if it has been imported. It is never imported just to ask."""
    keras = sys.modules.get("keras")
    return keras if "StatelessScope" in getattr(keras, "__dict__", ()) else None


def require_jax_backend() -> None:
    if (backend := keras_package().config.backend()) != "jax":
        raise NotOnJax(other_backend(backend))


def on_keras_import(*patches: Callable[[Any], None]) -> None:
    """Each is given the package, and again if `keras.config.set_backend` imports it anew."""
    os.environ[BACKEND_VARIABLE] = "jax"
    # Python asks no finder after the first that answers, so that one has the earlier patches too.
    earlier = next((finder.patches for finder in sys.meta_path if isinstance(finder, _Finder)), ())
    sys.meta_path.insert(0, _Finder((*earlier, *patches)))


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, patches: Sequence[Callable[[Any], None]]) -> None:
        self.patches = patches

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(fullname, path) if fullname == "keras" else None
        if not spec or not spec.loader or not spec.submodule_search_locations:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            backend = os.environ.get(BACKEND_VARIABLE) or "jax"
            os.environ[BACKEND_VARIABLE] = backend
            try:
                with _without_writing_config():
                    execute(module)
            except ImportError as error:
                if backend != "jax":
                    raise NotOnJax(other_backend(backend)) from error
                raise
            if keras := keras_package():
                for patch in self.patches if backend == "jax" else [_refuse_to_train]:
                    patch(keras)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


@contextlib.contextmanager
def _without_writing_config() -> Iterator[None]:
    """Keras writes a `keras.json` where there is none, so then its home is a folder that ends with the job."""
    given = os.environ.get(_HOME_VARIABLE)
    if os.path.exists(os.path.expanduser(os.path.join(given or "~/.keras", "keras.json"))):
        yield
        return
    os.environ[_HOME_VARIABLE] = tempfile.mkdtemp()
    try:
        yield
    finally:
        del os.environ[_HOME_VARIABLE]
        os.environ.update({_HOME_VARIABLE: given} if given else {})


def _refuse_to_train(keras: Any) -> None:
    """It would train for real, and unseen. A JAX script may still use that backend for its data."""
    keras.Model.fit = lambda *args, **kwargs: require_jax_backend()
