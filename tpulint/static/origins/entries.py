"""A value that is set under a name: in a config file, on the command line, or as a default."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from tpulint.ir.program import Frame
from tpulint.static.origins.values import Keys, Number, Value

NUMBER = r"\d[\d_]{0,18}(?:\.\d+)?"
_WHOLE_CONFIG = re.compile(r"(?i)(\w+_)?(c|cfg|conf|config|args|flags|hparams|hps?|opts?|options|settings|self|gin)")


class Layer(IntEnum):
    DEFAULT = 0
    """Of a field or a parameter, which any config replaces."""
    CODE = 1
    """A flag's default or an assignment. Only the script knows whether that or a file wins."""
    FILE = 2
    COMMAND = 3


class Entry(NamedTuple):
    keys: Keys
    """Its name, after those of the sections around it, as far as they are known."""
    layer: Layer
    values: tuple[Value, ...] = ()
    refers_to: Keys = ()
    """For `${model.width}` and gin's `%WIDTH`."""
    owner: str = ""
    """The class or function whose argument it is, by gin's binding or Hydra's `_target_`."""
    file: str = ""


def telling(keys: Iterable[str]) -> Keys:
    """Without names such as `cfg`, which stand for any section."""
    return tuple(key for key in keys if not _WHOLE_CONFIG.fullmatch(key))


def number_at(text: str, path: str, line: int, before: str, name: str) -> Number:
    """`before` is what precedes it on its line."""
    column = len(before.encode(errors="replace"))
    return Number(float(text.replace("_", "")), Frame(path, line, column, line, column + len(text)), name)


def reference_in(text: str, around: Keys = ()) -> Keys:
    """Empty if it is none. Each leading dot of an interpolation goes up one section."""
    match = re.fullmatch(r"\$\{(\.*)([\w.]+)\}|%(\w+)", text)
    if not match:
        return ()
    start = around[: len(around) + 1 - len(match[1])] if match[1] else ()
    return (*start, *(match[2] or match[3]).split("."))
