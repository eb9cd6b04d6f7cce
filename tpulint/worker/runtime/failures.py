"""Explains why a trace stopped."""

import math
import re
import sys
from types import CodeType

import jax

from tpulint.protocol.messages import Failure
from tpulint.worker.compat.flax_versions import advice_for_installed_pair
from tpulint.worker.compat.removed_names import removed_name_advice
from tpulint.worker.compat.stacks import ITEM, PMAP_FILES, is_mesh_builder
from tpulint.worker.runtime.abstract import needs_values
from tpulint.worker.runtime.frames import frames_of_error, library_calls, stack_of
from tpulint.worker.runtime.indivisible import uneven_in
from tpulint.worker.runtime.keras_import import NotOnJax

_LONGEST_REASON = 600
_MOST_DEVICES = 1024
_JAX_API = re.compile(r"(module|from|named) 'jax\b|(deprecated|removed) in JAX|^jit\(\) got an unexpected keyword")
_DEVICES_ASKED = re.compile(
    r"product of mesh_shape \(([\d, ]+)\)"
    r"|reshape array of size \d+ into shape \(([-\d, a-z]+)\)"
    r"|squeeze .* shape=\((\d+)"
)
SIZED_BY_DATA = {
    "argwhere": "nonzero",
    "bincount": "bincount",
    "compress": "mask",
    "extract": "mask",
    "flatnonzero": "nonzero",
    "intersect1d": "unique",
    "nonzero": "nonzero",
    "repeat": "repeat",
    "segment_max": "segment",
    "segment_min": "segment",
    "segment_prod": "segment",
    "segment_sum": "segment",
    "setdiff1d": "unique",
    "setxor1d": "unique",
    "slice_in_dim": "slice",
    "union1d": "unique",
    "unique": "unique",
}


def describe(error: BaseException, *, under_jit: bool = False) -> Failure:
    """`under_jit` says that the code which raised is meant to be compiled, so it may not need its data's values."""
    if isinstance(error, NotOnJax):
        return Failure(error.other.reason, frames_of_error(error), advice=error.other.advice)
    dynamic = _dynamic_construct(error) if under_jit else None
    return Failure(
        reason_of(error),
        frames_of_error(error),
        dynamic,
        devices=_devices_asked(error),
        uneven=uneven_in(error),
        advice=_advice(error),
    )


def _advice(error: BaseException) -> str:
    others = _broken_library(error), removed_name_advice(error), _refused_mesh(error)
    return _mismatched_flax(error) or "; ".join(filter(None, others))


def _mismatched_flax(error: BaseException) -> str:
    """Advice for an error at a line where Flax uses a part of jax that this version lacks."""
    calls = (code for code in library_calls(stack_of(error.__traceback__)) if _package_of(code) != "jax")
    caller = next(calls, None)
    if not caller or _package_of(caller) != "flax" or not (_JAX_API.search(str(error)) or _is_import(error, caller)):
        return ""
    return advice_for_installed_pair()


def _is_import(error: BaseException, caller: CodeType) -> bool:
    """Whether a module's own body failed, for another reason than a package that is not installed."""
    return caller.co_name == "<module>" and not isinstance(error, ModuleNotFoundError)


def _package_of(code: CodeType) -> str:
    package = re.search(r"-packages[/\\](\w+)", code.co_filename)
    return package[1] if package else ""


def _broken_library(error: BaseException) -> str:
    """Advice for an error raised while an installed package was imported, which no other target would avoid."""
    modules = [code for code in library_calls(stack_of(error.__traceback__)) if code.co_name == "<module>"]
    package = _package_of(modules[-1]) if modules else ""
    if not package:
        return ""
    return (
        f"{package} does not import beside jax {jax.__version__} under {sys.executable}: install versions that "
        "work together, or name the project's interpreter with --python"
    )


def _refused_mesh(error: BaseException) -> str:
    stack = stack_of(error.__traceback__)
    if not (isinstance(error, NotImplementedError | AssertionError) and stack and is_mesh_builder(stack[0][0])):
        return ""
    return (
        "jax cannot lay this mesh out on the slice's chips, and fails in the same way on the real one: change the "
        "mesh's shape, pass allow_split_physical_axes=True to create_device_mesh, or name another slice with --tpu"
    )


def reason_of(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the code called exit({error.code!r})"
    try:
        text = str(error)
    except Exception:
        text = ""
    text = " ".join(re.split(r"\n\s*\n(?=See |For )|\nThe error occurred while|\nSee http", text.strip())[0].split())
    text = re.sub(r" at 0x[0-9a-f]+", "", text)
    text = text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _dynamic_construct(error: BaseException) -> str | None:
    if isinstance(error, jax.errors.TracerArrayConversionError) or not needs_values(error):
        return None
    if isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        return "mask"
    functions = [code.co_name for code in reversed(library_calls(stack_of(error.__traceback__)))]
    for function in functions:
        if function in SIZED_BY_DATA:
            return SIZED_BY_DATA[function]
    if isinstance(error, IndexError):
        return "slice" if "slice" in str(error).lower() else None
    if isinstance(error, TypeError) and not isinstance(error, jax.errors.JAXTypeError):
        return "shape" if "Shapes must be" in str(error) or "tile" in functions else None
    if isinstance(error, jax.errors.TracerBoolConversionError):
        return "branch"
    if functions[:1] == ["__index__"]:
        return "count"
    return "value" if {"__int__", "__float__", ITEM, "tolist"} & set(functions) else "shape"


def _devices_asked(error: BaseException) -> int | None:
    """The device count that the code needs, from the error of a mesh, a reshape of `jax.devices()` or a `pmap`."""
    asked = _DEVICES_ASKED.search(str(error)) if isinstance(error, ValueError) else None
    in_pmap = any(code.co_filename.endswith(PMAP_FILES) for code, _ in stack_of(error.__traceback__))
    if not asked or (asked[2] and f"of size {jax.device_count()} " not in str(error)) or (asked[3] and not in_pmap):
        return None
    count = math.prod(map(int, re.findall(r"(?<![-\d])\d+", asked[1] or asked[2] or asked[3])))
    count *= jax.device_count() if asked[3] else 1
    return count if jax.device_count() < count <= _MOST_DEVICES else None
