"""Finds the lines that choose a dtype or a precision, which a trace shows only by their effects."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from tpulint.ir.program import Frame
from tpulint.source.syntax import frame_of
from tpulint.source.text import SourceText

_OFF = ("none", "false", "f", "no", "n", "off", "0", "default", "bfloat16", "fastest")
"""As lower-case text, since an environment variable gives its value so."""


class Setting(NamedTuple):
    frame: Frame
    lines: range | None
    """The lines that a `with` or a decorator covers. None for a setting of the whole process."""


def settings_of(option: str, path: str, source: SourceText) -> Iterator[Setting]:
    """Where a file turns on a jax option, such as `enable_x64`."""
    if option not in source.text.lower():
        return
    for node in source.nodes:
        scopes = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
        for call in scopes or getattr(node, "decorator_list", []):
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(option) and _is_on(call.args[-1:]):
                yield Setting(frame_of(path, call), range(call.lineno, getattr(node, "end_lineno", 0) + 1))
        if len(pair := _name_and_value(node)) == 2 and _is_name(pair[0], option) and _is_on(pair[1:]):
            yield Setting(frame_of(path, pair[0])._replace(column=None, end_column=None), None)


def _name_and_value(node: ast.AST) -> list[ast.expr]:
    """As in `config.update(name, value)` and `environ[name] = value`."""
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        return [node.targets[0].slice, node.value]
    return [*node.args, *(keyword.value for keyword in node.keywords)] if isinstance(node, ast.Call) else []


def _is_name(node: ast.expr, option: str) -> bool:
    return isinstance(node, ast.Constant) and str(node.value).lower() == f"jax_{option}"


def _is_on(values: list[ast.expr]) -> bool:
    return not any(isinstance(value, ast.Constant) and str(value.value).lower() in _OFF for value in values)


def asks_for_f32(frame: Frame, source: SourceText) -> bool:
    """Whether the layer that this frame calls was built with `dtype=float32`, there or where it was assigned."""
    nodes = source.nodes
    calls = (node for node in nodes if isinstance(node, ast.Call))
    call = next((call for call in calls if frame_of(frame.path, call)[:5] == frame[:5]), None)
    if call is None:
        return False
    name = ast.unparse(call.func)
    assigned = [node.value for node in nodes if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name]
    return any(
        keyword.arg == "dtype" and re.search(r"\b(float|f|fp)32\b", ast.unparse(keyword.value))
        for built in (call.func, *assigned)
        if isinstance(built, ast.Call)
        for keyword in built.keywords
    )
