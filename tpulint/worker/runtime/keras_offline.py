"""Stands in for what Keras would download: its data sets, pretrained weights and other files."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, NoReturn

from tpulint.worker.compat.keras import intercept_downloads
from tpulint.worker.compat.patches import wrap
from tpulint.worker.runtime.keras_datasets import DATASETS

Note = Callable[[str], None]
"""Is told of each thing that was stood in for."""


class _NotDownloaded(Exception):
    pass


def work_offline(keras: Any, note: Note) -> None:
    """What Keras has already downloaded is used as it is."""
    absent: set[str] = set()

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise _NotDownloaded

    def absent_file(options: dict[str, Any]) -> str:
        """Where it would be. Whatever then reads it meets a missing file, like any other."""
        name = os.path.basename(options["fname"] or options["origin"].partition("?")[0])
        home = options["cache_dir"] or os.environ.get("KERAS_HOME", "~/.keras")
        path = os.path.join(os.path.expanduser(home), options["cache_subdir"], name)
        absent.add(path)
        note(f"the download {name}")
        return path

    def zeros(name: str, options: dict[str, Any]) -> Any:
        note(f"keras.datasets.{name} (zeros)")
        return tuple(DATASETS[name](options | {"data_format": keras.config.image_data_format()}))

    def unless_absent(load: Any) -> Any:
        @functools.wraps(load)
        def load_weights(self: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
            return None if str(filepath) in absent else load(self, filepath, *args, **kwargs)

        return load_weights

    intercept_downloads(lambda _: refuse, functools.partial(_or_else, stand_in=absent_file))
    wrap(keras.Model, "load_weights", unless_absent)
    for name in DATASETS:
        module = getattr(keras.datasets, name)
        wrap(module, "load_data", functools.partial(_or_else, stand_in=functools.partial(zeros, name)))
        if hasattr(module, "get_word_index"):
            wrap(module, "get_word_index", functools.partial(_or_else, stand_in=lambda options: {}))


def _or_else(function: Any, stand_in: Callable[[dict[str, Any]], Any]) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except _NotDownloaded:
            given = inspect.signature(function).bind(*args, **kwargs)
            given.apply_defaults()
            return stand_in(given.arguments)

    return call
