"""Reads the Python stack to tell a step of the user's from an op that runs outside jit."""

import functools
import os
import sys
from types import FrameType
from typing import Any, NamedTuple

from tpulint.ir.program import Frame
from tpulint.worker.compat.dispatch import Dispatch
from tpulint.worker.compat.stacks import JAX_FOLDER, JIT_FILES, PLUMBING, PMAP_FILES, pmapped_function
from tpulint.worker.observe import keras_loop
from tpulint.worker.runtime.frames import HOOK_FOLDERS, frame_at, is_users_own
from tpulint.worker.tracing.pallas_call import first_kernel_name

_CONTROL_FLOW = {"scan", "while_loop", "fori_loop", "map", "cond", "switch"}
_TREE_MAPS = ("tree_map", "tree_map_with_path")
_HELPER_LIBRARIES = ("flax", "equinox", "haiku", "optax", "chex", "orbax", "keras")


class Callers(NamedTuple):
    user: tuple[Frame, ...]
    """Innermost first."""
    library: tuple[FrameType, ...]
    """What lies between the user's innermost line and here, outermost first."""
    over_leaves: bool

    @property
    def jax_call(self) -> FrameType | None:
        """The jax function that led here. One such call may dispatch several ops."""
        entry = None
        for frame in reversed(self.library):
            if not frame.f_code.co_filename.startswith(JAX_FOLDER) or _maps_over_leaves(frame):
                break
            entry = frame
        return entry

    @property
    def functions(self) -> list[str]:
        return [frame.f_code.co_name for frame in self.library if frame.f_code.co_name not in PLUMBING]

    @property
    def calls_jax_directly(self) -> bool:
        return not self.over_leaves and all(frame.f_code.co_filename.startswith(JAX_FOLDER) for frame in self.library)

    @property
    def wrapper(self) -> FrameType | None:
        """A framework's own jit, whose frame holds the arguments as the user gave them."""
        return next((frame for frame in self.library if frame.f_code.co_filename.endswith(JIT_FILES)), None)


def _maps_over_leaves(frame: FrameType) -> bool:
    """It calls its function once for each leaf, from a generator."""
    return frame.f_code.co_qualname.partition(".")[0] in _TREE_MAPS


def find_callers() -> Callers:
    user: list[Frame] = []
    library: list[FrameType] = []
    over_leaves = False
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if is_users_own(code):
            user.append(frame_at(frame))
        elif not code.co_filename.startswith(HOOK_FOLDERS) or code.co_filename.endswith(PMAP_FILES):
            over_leaves |= code.co_name in _TREE_MAPS
            if not user:
                library.append(frame)
        frame = frame.f_back
    return Callers(tuple(user), tuple(reversed(library)), over_leaves)


@functools.cache
def _package_of(path: str) -> str:
    for name in ("jax", *_HELPER_LIBRARIES):
        if any(path.startswith(folder + os.sep) for folder in getattr(sys.modules.get(name), "__path__", ())):
            return name
    return ""


def is_step(dispatch: Dispatch, callers: Callers) -> bool:
    """Whether the user chose to compile this, as opposed to an op or a helper that its library jits.

    A Pallas kernel is compiled even outside jit, and a CPU cannot run it.
    """
    if not callers.user:
        return False
    if callers.wrapper or first_kernel_name(dispatch.closed.jaxpr) or keras_loop.is_step(dispatch, callers.library):
        return True
    if dispatch.is_control_flow:
        return callers.calls_jax_directly and bool(_CONTROL_FLOW.intersection(callers.functions[:1]))
    path = dispatch.source[1]
    package = _package_of(path) if path else "jax"
    return not package or (package != "jax" and not callers.functions)


def given_call(dispatch: Dispatch, callers: Callers) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function and the arguments as the user wrote them."""
    if wrapper := callers.wrapper:
        names = dict(wrapper.f_locals)
        owner = names.get("self") or names.get("f") or pmapped_function(names) or names.get("fun") or dispatch.function
        return owner, tuple(names.get("args", ())), dict(names.get("kwargs", {}))
    if dispatch.is_control_flow:
        entry = next(frame for frame in callers.library if frame.f_code.co_name in _CONTROL_FLOW)
        bodies = (entry.f_locals.get(name) for name in ("f", "body_fun", "true_fun"))
        return next(filter(None, bodies), None), (), {}
    return dispatch.function, dispatch.args, dispatch.kwargs
