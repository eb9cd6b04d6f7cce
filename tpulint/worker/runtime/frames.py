"""Finds the user's lines, with columns, in the stacks that jax and Python record."""

import functools
import inspect
import itertools
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any

from tpulint.ir.program import Frame
from tpulint.worker.compat.jaxprs import equation_of, traced_stack

TARGET_FILE = "<target>"
_TOOL = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))) + os.sep
HOOK_FOLDERS = tuple(os.path.join(_TOOL, "worker", name) + os.sep for name in ("compat", "observe"))
"""Their functions replace jax's, and so stand in the middle of the user's stack."""
_STANDARD_LIBRARY = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep
_FRAMEWORKS = ("jax", "flax", "equinox", "haiku", "optax", "keras")
_claimed: set[str] = set()
_stands_for: dict[str, tuple[Frame, ...]] = {}
_real_folder: Callable[[str], str] = functools.cache(os.path.realpath)


def claim(path: str) -> None:
    """Counts a file as the user's even if it is in an installed package, because they asked to lint it."""
    _claimed.add(os.path.realpath(path))
    is_user_file.cache_clear()


def is_tool_file(path: str) -> bool:
    return path.startswith(_TOOL)


def _real_path(path: str) -> str:
    """A script's run asks this of thousands of modules, which lie in far fewer folders."""
    folder, name = os.path.split(path)
    if os.path.isabs(folder) and name not in ("", os.curdir, os.pardir) and not os.path.islink(path):
        return os.path.join(_real_folder(folder), name)
    return os.path.realpath(path)


def is_library_file(path: str) -> bool:
    real = _real_path(path)
    if {"site-packages", "dist-packages"} & set(real.split(os.sep)) or real.startswith((_STANDARD_LIBRARY, _TOOL)):
        return True
    # A framework may be installed from a checkout.
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _FRAMEWORKS)
    return any(real.startswith(os.path.dirname(os.path.realpath(file)) + os.sep) for file in files if file)


@functools.cache
def is_user_file(path: str) -> bool:
    if path.startswith("<"):
        return path.startswith(("<ipython-input", "<stdin", "<python-input"))
    return _real_path(path) in _claimed or not is_library_file(path)


def module_files() -> Iterator[str]:
    """Of every imported module. `getattr` could make a lazy module load."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return (file for file in files if isinstance(file, str))


@functools.cache
def _frame(path: str, code: CodeType, instruction: int) -> Frame:
    # `path` is in the key because equal code objects can come from different files.
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), max(instruction, 0) // 2, None))
    return Frame(path, line or code.co_firstlineno, column, end_line, end_column, code.co_qualname)


def name_standing_for(frames: tuple[Frame, ...]) -> str:
    """A name for a function that, wherever it is on a stack, counts as these lines of the user's."""
    name = f"<layer {len(_stands_for)}>"
    _stands_for[name] = frames
    return name


def is_users_own(code: CodeType) -> bool:
    return is_user_file(code.co_filename) and code.co_name not in _stands_for


def _user_frames(stack: Iterable[tuple[CodeType, int]]) -> tuple[Frame, ...]:
    frames: list[Frame] = []
    for code, at in stack:
        if is_users_own(code):
            frames.append(_frame(code.co_filename, code, at))
        elif code.co_name in _stands_for:
            # A layer's lines take in those of the layers around it.
            frames += [frame for frame in _stands_for[code.co_name] if frame not in frames]
    return tuple(frames)


def frames_from(frame: FrameType | None) -> tuple[Frame, ...]:
    """The user's frames, from this one outwards."""
    stack = []
    while frame:
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return _user_frames(stack)


def library_calls(stack: Iterable[tuple[CodeType, int]]) -> list[CodeType]:
    """The frames from the innermost out to the user's line."""
    return list(itertools.takewhile(lambda code: not is_user_file(code.co_filename), (code for code, _ in stack)))


def frame_at(frame: FrameType) -> Frame:
    return _frame(frame.f_code.co_filename, frame.f_code, frame.f_lasti)


def _starts_trace(path: str) -> bool:
    return is_tool_file(path) and not path.startswith(HOOK_FOLDERS)


def frames_of_equation(
    equation: Any, outer: tuple[Frame, ...] = (), callers: tuple[Frame, ...] = ()
) -> tuple[Frame, ...]:
    """The equation's own frames, then `outer`, those of the equation whose body holds it. `callers` are left out."""
    own = _user_frames(
        itertools.takewhile(lambda entry: not _starts_trace(entry[0].co_filename), traced_stack(equation))
    )
    if callers and own[-len(callers) :] == callers:
        own = own[: -len(callers)]
    # Some bodies record the stack only up to their own trace, and others all of it.
    for overlap in range(min(len(own), len(outer)), 0, -1):
        if own[-overlap:] == outer[:overlap]:
            return own + outer[overlap:]
    return own + outer


def made_at(value: Any) -> tuple[Frame, ...]:
    """The user's lines that made an abstract array."""
    equation = equation_of(value)
    return frames_of_equation(equation) if equation else ()


def stack_of(traceback: TracebackType | None) -> list[tuple[CodeType, int]]:
    """The code and the instruction of each frame, innermost first."""
    stack = []
    while traceback:
        stack.append((traceback.tb_frame.f_code, traceback.tb_lasti))
        traceback = traceback.tb_next
    return stack[::-1]


def frames_of_error(error: BaseException) -> tuple[Frame, ...]:
    frames = _user_frames(stack_of(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename and error.lineno and is_user_file(error.filename):
        return (Frame(error.filename, error.lineno), *frames)
    return frames


def definition_of(value: Any) -> Frame | None:
    """Where the user defined this function, class or instance's class."""
    for _ in range(8):
        inner = value.func if isinstance(value, functools.partial) else _wrapped_function(value)
        if inner is None:
            break
        value = inner
    if not inspect.isroutine(value) and not inspect.isclass(value):
        value = type(value)
    try:
        path, (lines, first) = inspect.getfile(value), inspect.getsourcelines(value)
    except (OSError, TypeError, SyntaxError):
        return None
    decorators = next((n for n, text in enumerate(lines) if text.lstrip().startswith(("def ", "class "))), 0)
    return Frame(path, max(first, 1) + decorators) if is_user_file(path) else None


def _wrapped_function(value: Any) -> Any:
    try:
        return None if inspect.isclass(value) else value.__wrapped__
    except Exception:
        return None
