"""Lets a jit have `compiler_options`.

jax refuses them on a jit inside a trace, and the user's outermost jit is inside tpulint's. A CPU's compiler refuses
those that are for a TPU.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from jax._src import pjit
from jax._src.interpreters import partial_eval

from tpulint.worker.compat.patches import wrap

_KEY = "compiler_options_kvs"
_CALLERS = ("tracing", "runtime", "discovery", "loading")
_in_force: list[dict[str, Any]] = []


def option_in_force(name: str) -> Any:
    """That of the call which is being traced, or None."""
    return _in_force[-1].get(name) if _in_force else None


@contextlib.contextmanager
def options_of_call(is_users: Callable[[str], bool], params: dict[str, Any] | None = None) -> Iterator[None]:
    """`params` are those of a jit that is traced already. `is_users` tells the user's files."""
    rules = partial_eval.custom_staging_rules
    stage = rules[pjit.jit_p]
    rules[pjit.jit_p] = _staging(stage, is_users)
    _in_force.append(dict((params or {}).get(_KEY, ())))
    try:
        yield
    finally:
        _in_force.pop()
        rules[pjit.jit_p] = stage


def allow_compiler_options(is_users: Callable[[str], bool]) -> None:
    """For the rest of the process."""
    rules = partial_eval.custom_staging_rules
    rules[pjit.jit_p] = _staging(rules[pjit.jit_p], is_users)
    wrap(pjit, "_pjit_call_impl_python", lambda run: lambda *args, **params: run(*args, **params | {_KEY: ()}))


def _staging(stage: Callable[..., Any], is_users: Callable[[str], bool]) -> Callable[..., Any]:
    def stage_without_options(*args: Any, **params: Any) -> Any:
        if params.get(_KEY) and not _is_nested(_stack(sys._getframe(1)), is_users):
            for options in _in_force[-1:]:
                options.update(params[_KEY])
            params[_KEY] = ()
        return stage(*args, **params)

    return stage_without_options


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_nested(stack: Iterable[FrameType], is_users: Callable[[str], bool]) -> bool:
    """Whether the user's own jit is tracing the code that calls this one, which a TPU would refuse too."""
    has_left_jax = False
    for frame in stack:
        if frame.f_globals.get("__name__", "").startswith(tuple(f"tpulint.worker.{each}" for each in _CALLERS)):
            return False
        if has_left_jax and frame.f_globals is vars(pjit):
            return True
        has_left_jax |= is_users(frame.f_code.co_filename)
    return False
