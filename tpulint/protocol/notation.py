"""The one-line target: a Python call in which `f32[8, 128]` stands for an array."""

import ast
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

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
DATA_EXAMPLE = "{'tokens': i32[256, 2048]}"
_STRING_OR_SCALAR = re.compile(rf"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b({"|".join(DTYPES)})\[\s*\]""")


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    """A key of `DTYPES`."""

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Data(NamedTuple):
    batch: Any = None
    """An `ArraySpec`, or dicts and tuples of them."""
    sizes: Mapping[str, int] = {}
    """Such as `vocab_size`."""


def _parse(text: str, subject: str, advice: str) -> ast.expr:
    scalars_spelled_out = _STRING_OR_SCALAR.sub(lambda match: match[1] or f"{match[2]}[()]", text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(scalars_spelled_out, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", error if isinstance(error, ValueError) else "it is nested too deeply")
        raise UsageError(f"{subject} is not Python: {cause}. {advice}") from None


def parse_data(text: str) -> Data:
    """What `--data` takes: a batch, then any sizes by name, as in `{'tokens': i32[8, 512]}, vocab_size=32000`."""
    subject, advice = f"the data {text!r}", f"Write the batch's arrays, such as {DATA_EXAMPLE}."
    if re.search(r"[\[,=]\s*\?", text):
        raise UsageError(f"{subject} still has a ?. Put the size in its place.")

    def size(node: ast.expr) -> int:
        if isinstance(node, ast.Constant) and type(node.value) is int and 0 < node.value < 2**40:
            return node.value
        raise UsageError(f"{subject} has {ast.unparse(node)} for a size. Write a whole number above 0.")

    def arrays(node: ast.expr | None) -> Any:
        match node:
            case ast.Subscript(ast.Name(dtype), sizes) if dtype in DTYPES:
                return ArraySpec(tuple(map(size, sizes.elts if isinstance(sizes, ast.Tuple) else [sizes])), dtype)
            case ast.Tuple(items) | ast.List(items) if items:
                return tuple(map(arrays, items))
            case ast.Dict(keys, values) if keys and all(isinstance(key, ast.Constant) for key in keys):
                return {ast.literal_eval(key): arrays(value) for key, value in zip(keys, values) if key}
        raise UsageError(f"{subject} has {ast.unparse(node) if node else 'nothing'} for an array. {advice}")

    match _parse(f"data({text})", subject, advice):
        case ast.Call(ast.Name(), parts, named) if (parts or named) and all(each.arg for each in named):
            batch = arrays(parts[0] if len(parts) == 1 else ast.Tuple(parts)) if parts else None
            return Data(batch, {str(each.arg): size(each.value) for each in named})
    raise UsageError(f"{subject} names no array. {advice}")


def parse_target(text: str) -> ast.expr:
    tree = _parse(text, f"the target {text!r}", f"Write a call, such as {EXAMPLE}.")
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
