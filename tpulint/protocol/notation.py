"""The one-line target: a Python call in which `f32[8, 128]` stands for an array."""

import ast
import re
import warnings

from tpulint.base.errors import UsageError
from tpulint.protocol.messages import Varying

DTYPES = {
    "bool": "bool",
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
}
EXAMPLE = "Model(width=512)(f32[128, 784])"
_STRING_OR_SCALAR = re.compile(rf"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b({"|".join(DTYPES)})\[\s*\]""")


def parse_target(text: str) -> ast.expr:
    scalars_spelled_out = _STRING_OR_SCALAR.sub(lambda match: match[1] or f"{match[2]}[()]", text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(scalars_spelled_out, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", error if isinstance(error, ValueError) else "it is nested too deeply")
        raise UsageError(f"the target {text!r} is not Python: {cause}. Write a call, such as {EXAMPLE}.") from None
    if not any(isinstance(node, ast.Call) for node in ast.walk(tree)):
        raise UsageError(f"the target {text!r} calls nothing. Write a call with its inputs, such as {EXAMPLE}.")
    return tree


def is_complete(call: str) -> bool:
    """Whether a call that discovery wrote has no `<placeholder>` for a value that it could not spell."""
    return not re.search(r"<\w[\w.]*>", call)


def is_array_literal(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) and node.value.id in DTYPES


def dimension(size: object) -> int | Varying:
    if not isinstance(size, slice):
        if isinstance(size, bool) or not hasattr(size, "__index__") or size.__index__() < 0:
            raise ValueError(f"{size!r} is no array size: write a whole number, or a range such as 17:512")
        return int(size.__index__())
    low, high, step = size.start, size.stop, 1 if size.step is None else size.step
    if not all(isinstance(end, int) and end > 0 for end in (low, high, step)) or low > high:
        raise ValueError("a varying size needs its lowest and its highest value, from 1, as in 17:512")
    return Varying(low, range(low, high + 1, step)[-1], step)
