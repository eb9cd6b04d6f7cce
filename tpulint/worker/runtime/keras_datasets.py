"""Arrays of the shapes that `keras.datasets` documents.

The inputs are zeros. The labels go through the classes in turn, since scripts count the classes from them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Split = tuple[Any, Any]
_Options = Mapping[str, Any]
_WORDS_IN_TEXT = 256


def _labels(count: int, classes: int, dtype: str) -> Any:
    return (np.arange(count) % classes).astype(dtype)


def _digits(options: _Options) -> list[Split]:
    return [(np.zeros((count, 28, 28), "uint8"), _labels(count, 10, "uint8")) for count in (60_000, 10_000)]


def _cifar(options: _Options, classes: int, dtype: str) -> list[Split]:
    shape = (32, 32, 3) if options["data_format"] == "channels_last" else (3, 32, 32)
    return [(np.zeros((count, *shape), "uint8"), _labels(count, classes, dtype)[:, None]) for count in (50_000, 10_000)]


def _counts(total: int, options: _Options) -> tuple[int, int]:
    train = int(total * (1 - options["test_split"]))
    return train, total - train


def _texts(counts: tuple[int, int], classes: int, options: _Options) -> list[Split]:
    splits = []
    for count in counts:
        texts = np.empty(count, object)
        texts.fill([0] * min(_WORDS_IN_TEXT, options["maxlen"] or _WORDS_IN_TEXT))
        splits.append((texts, _labels(count, classes, "int64")))
    return splits


def _table(total: int, features: int, dtype: str, options: _Options) -> list[Split]:
    return [(np.zeros((count, features), dtype), np.zeros(count, dtype)) for count in _counts(total, options)]


DATASETS: dict[str, Callable[[_Options], list[Split]]] = {
    "mnist": _digits,
    "fashion_mnist": _digits,
    "cifar10": lambda options: _cifar(options, 10, "uint8"),
    "cifar100": lambda options: _cifar(options, 100 if options["label_mode"] == "fine" else 20, "int64"),
    "imdb": lambda options: _texts((25_000, 25_000), 2, options),
    "reuters": lambda options: _texts(_counts(11_228, options), 46, options),
    "boston_housing": lambda options: _table(506, 13, "float64", options),
    "california_housing": lambda options: _table(
        600 if options["version"] == "small" else 20_640, 8, "float32", options
    ),
}
"""Each is given the arguments of its `load_data`, and Keras's `data_format`."""
