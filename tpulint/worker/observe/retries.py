"""Tells when a second run could get further, and how: most often without a library that has no data or server."""

import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from types import CodeType, FrameType

from tpulint.protocol.observations import OLD_FLAX, Script
from tpulint.worker.observe.standins.missing import CONFIG_SYSTEMS
from tpulint.worker.runtime.frames import library_calls, stack_of

_OF_DATA = re.compile(r"NotFound|Connection|Offline|Download|Credential|Auth|Transport|Unavailable|FailedPrecondition")
_SAYS_SO = re.compile(r"(?i)not found|no such file|download|could ?n.t (find|connect|reach)|network|offline|data_dir")
_NEEDED = frozenset({"jax", "jaxlib", "numpy", "flax", "optax", "haiku", "equinox", "keras", "orbax", "etils", "absl"})
_LOADERS = frozenset(
    {"tensorflow", "tensorflow_datasets", "tensorflow_text", "grain", "datasets", "torch", "torchvision"}
)
"""They take each other's objects, so one's stand-in would be handed to the others."""


def _packages(stack: Iterable[tuple[CodeType, int]]) -> tuple[str, ...]:
    for code in reversed(library_calls(stack)):
        found = re.search(r"-packages[/\\](google[/\\]\w+|\w+)", code.co_filename)
        package = re.sub(r"[/\\].*", "", found[1]) if found else ""
        if code.co_name == "<module>" or package in CONFIG_SYSTEMS:
            break
        if package and package not in _NEEDED:
            return tuple(sorted({package, *(_LOADERS.intersection(sys.modules) if package in _LOADERS else ())}))
    return ()


def _without(packages: tuple[str, ...], script: Script) -> Script | None:
    is_new = set(packages).difference(script.offline)
    return replace(script, offline=(*script.offline, *packages)) if is_new and not script.allow_network else None


def after_error(error: BaseException, script: Script) -> Script | None:
    for switch, words in OLD_FLAX.items():
        if words in str(error) and switch not in dict(script.environment):
            return replace(script, environment=(*script.environment, (switch, "0")))
    is_offline = isinstance(error, OSError) or _OF_DATA.search(type(error).__name__) or _SAYS_SO.search(str(error))
    return _without(_packages(stack_of(error.__traceback__)), script) if is_offline else None


def after_waiting(frame: FrameType | None, script: Script) -> Script | None:
    stack = []
    while frame:
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return _without(_packages(stack), script)
