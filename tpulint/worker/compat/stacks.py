"""The files and private functions of jax that are recognised in a stack trace."""

import inspect
import os
from collections.abc import Mapping
from types import CodeType
from typing import Any

import jax

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
PMAP_FILES = os.path.join("jax", "_src", "pmap.py"), os.path.join("worker", "compat", "pmap.py")
PYTHON_PATH = "cache_miss"
"""A jitted function enters it only when its C++ cache has no executable for the call."""
PLUMBING = {"reraise_with_filtered_traceback", PYTHON_PATH}
"""These stand between any caller and a jitted function."""
ITEM, TYPE_PROMOTION = "_item", "promote_dtypes"
PMAP_BODY, KERNEL_LAUNCHERS = "_fun", ("wrapped", "_jit_run")
"""What jax itself jits for a `pmap`, and for a Pallas kernel that is called outside jit."""


_JITS = {
    os.path.join("equinox", "_jit.py"): "eqx.filter_jit",
    os.path.join("equinox", "_vmap_pmap.py"): "eqx.filter_pmap",
    os.path.join("flax", "nnx", "transforms", "compilation.py"): "nnx.jit",
    **dict.fromkeys(PMAP_FILES, "jax.pmap"),
}
JIT_FILES = tuple(_JITS)
"""Those of the wrappers around jit, whose frames hold the arguments as the user gave them."""


def jit_in(code: CodeType | None) -> str:
    """The wrapper that this code is part of, if any."""
    return next((name for path, name in _JITS.items() if code and code.co_filename.endswith(path)), "")


def is_pallas_file(path: str) -> bool:
    return path.startswith(JAX_FOLDER) and any(part in path.removeprefix(JAX_FOLDER) for part in ("pallas", "tpu_info"))


def needs_real_devices(path: str) -> bool:
    """Whether a library's file may lower, run or copy for the device that it sees."""
    return path.startswith(JAX_FOLDER) or not {"jaxlib", "jax_plugins", "orbax"}.isdisjoint(path.split(os.sep))


def is_mesh_builder(code: CodeType) -> bool:
    path = code.co_filename
    return path.startswith(JAX_FOLDER) and (path.endswith("mesh_utils.py") or code.co_qualname.startswith("make_mesh"))


def pmapped_function(frame_locals: Mapping[str, Any]) -> Any:
    """From a frame of `pmap`. jax's own keeps the function only in a helper's closure."""
    helper = frame_locals.get("infer_params")
    closure = inspect.getclosurevars(helper).nonlocals if inspect.isfunction(helper) else {}
    own = frame_locals.get("fun") if "prepared" in frame_locals else None
    # Older versions hold it in a `WrappedFun`.
    return closure.get("fun") or getattr(closure.get("wrapped_fun"), "f", None) or own
