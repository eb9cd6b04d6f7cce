"""Offers values for a call's arguments: from annotations, docstrings and names, and last from the usual shapes."""

import ast
import functools
import inspect
import linecache
import re
from collections.abc import Mapping
from typing import Any

from tpulint.worker.discovery.constructors import object_options, state_options
from tpulint.worker.discovery.parameters import (
    annotation_of,
    called_function,
    is_static,
    parameters_of,
    plain_option,
    source_of,
)
from tpulint.worker.discovery.sites import is_jitted
from tpulint.worker.discovery.sizes import BATCH, CHANNELS, CLASSES, LENGTH, SIDE, WIDTH, fixed, hinted, size_named
from tpulint.worker.discovery.sketch import NOWHERE, Bindings, Option, Slot
from tpulint.worker.discovery.spelling import array_literal
from tpulint.worker.discovery.structures import structured_options
from tpulint.worker.loading.scope import Scope
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.tracing.frameworks import framework_of

_JAXTYPES = {"Float": "f32", "BFloat16": "bf16", "Float16": "f16", "Bool": "bool", "UInt8": "u8", "UInt32": "u32"}
_TOKENS = re.compile(r"token|(^|_)ids?($|_)|idx|indices|text|words|_BxL$")
_IMAGES = re.compile(r"im(a)?g|pixel|frame|video")
_WEIGHTS = re.compile(r"params?|parameters|weights|variables|theta")
_OBJECT = re.compile(rf"{_WEIGHTS.pattern}|model|net|graph_?def|optimi[sz]er|(opt|train)_state|cfg|config")
# Arguments beside the main input, by name. `{main}` is the main input's batch and length.
_SIDE_INPUTS = {
    r"\w*mask\w*": ["bool[{main}]", "bool[{main}, {length}]", "bool[{batch}, 1, {length}, {length}]", "None"],
    r"\w*(position|segment)\w*|pos": ["i32[{main}]"],
    r"\w*(lengths?|lens)": ["i32[{batch}]"],
    r"\w*(cache|state|carry|memory)": ["None", f"f32[{{batch}}, {WIDTH}]"],
    r"t|ts|time\w*|sigma\w*|noise_level": ["f32[{batch}]", "i32[{batch}]", "f32[{batch}, 1]"],
    r"y|labels?|class\w*|actions?": ["i32[{batch}]", f"f32[{{batch}}, {CLASSES}]", "i32[{main}]"],
    r"rewards?|discounts?|step_type|dones?": ["f32[{batch}]"],
    r"w\d*|w_\w+|weight|kernel": [f"f32[{WIDTH}, {WIDTH}]"],
    r"b\d*|bias": [f"f32[{WIDTH}]", f"f32[{WIDTH}, {WIDTH}]"],
}


def _annotated(annotation: ast.expr | None, hints: Mapping[str, Any]) -> tuple[str, list[str]] | None:
    """jaxtyping's `Float[Array, "batch 784"]`."""
    for node in ast.walk(annotation) if annotation else ():
        match node:
            case ast.Subscript(value=kind, slice=ast.Tuple(elts=[_, ast.Constant(value=str(axes))])):
                name = ast.unparse(kind).rpartition(".")[2]
                dtype = _JAXTYPES.get(name, "i32" if "Int" in name else "f32")
                return dtype, [size_named(axis.rpartition("=")[2], hints) for axis in axes.split()]
    return None


def _documented(text: str, name: str, hints: Mapping[str, Any], only: bool) -> list[str] | None:
    """`x: images of shape [batch, 28, 28, 1]`, in a docstring or a comment."""
    shape = r"[\[(]\s*((?:[\w.']+\s*,\s*)+[\w.']+)\s*[\])]"
    prose = "\n".join(re.findall(r'"{3}[\s\S]*?"{3}|' r"'{3}[\s\S]*?'{3}|#.*", text))
    beside = re.search(rf"(?m)^\s*{re.escape(name)}\b[^#\n]*#[^\[(\n]*{shape}", text)
    found = beside or re.search(rf"\b{re.escape(name)}\b(?:(?!\n\s*\w+:)[^\[]){{0,120}}?{shape}", prose)
    found = found or (re.search(rf"shape\W{{0,8}}?{shape}", prose) if only else None)
    return [size_named(axis.strip(" '"), hints) for axis in found[1].split(",")] if found else None


def _usual_inputs(name: str, body: str, hints: Mapping[str, Any], per_example: bool) -> list[str]:
    """The usual inputs, with first the kind that the argument's name or the model's layers suggest."""
    length, width = hinted("length", hints) or LENGTH, hinted("width", hints) or WIDTH
    channels = hinted("channels", hints) or CHANNELS

    def image(side: object, channels: object, channels_first: bool = per_example) -> str:
        return array_literal("f32", [BATCH, *([channels, side, side] if channels_first else [side, side, channels])])

    kinds = {
        "tokens": [f"i32[{BATCH}, {length}]"],
        "images": [
            image(hinted("side", hints) or SIDE, channels),
            image(hinted("side", hints) or SIDE, channels, not per_example),
            image("«32|64»", channels),
            image("«28|56»", "«1|2»"),
        ],
        "sequences": [f"f32[{BATCH}, {length}, {width}]"],
        "vectors": [f"f32[{BATCH}, {width}]"],
    }
    clues = {
        "tokens": 4 * bool(_TOKENS.search(name)) + 2 * bool(re.search(r"Embed(ding)?\(|vocab", body)),
        "images": 4 * bool(_IMAGES.search(name)) + 3 * bool(re.search(r"[cC]onv(2[dD]|Transpose)?\b|patch", body)),
        "sequences": bool(re.search(r"[aA]ttention|attn|Conv1D|LSTM|GRU|RNN|scan|heads", body)),
        "vectors": 0.5,
    }
    if re.search(r"transpose\(\w+, \(0, 2, 3, 1\)|NCHW|b c h w ->", body) and not per_example:
        kinds["images"][:2] = reversed(kinds["images"][:2])
    order = sorted(kinds, key=lambda kind: -clues[kind])
    return [kinds[kind][0] for kind in order] + kinds["images"][1:]


def input_slot(
    callee: Any,
    name: str,
    hints: Mapping[str, Any],
    home: Scope,
    bindings: Bindings,
    *,
    method: str = "",
    train: bool = False,
    field: bool = False,
) -> Slot:
    function = called_function(callee, method)
    kind = callee if inspect.isclass(callee) else None if is_jitted(callee) else type(callee)
    per_example = framework_of(kind) == "equinox"
    annotation = annotation_of(function, name)
    # In attention, `key` is an array.
    attends = name == "key" and "value" in (parameter.name for parameter in parameters_of(callee, method))
    if not attends and (plain := plain_option(name, ast.unparse(annotation) if annotation else "", train)):
        return Slot(name, [Option(plain)])
    hints = {**home.constants(), **hints}
    arrays = [p.name for p in parameters_of(callee, method) if p.default is p.empty and not _WEIGHTS.fullmatch(p.name)]
    body = source_of(kind) if framework_of(kind) and (framework_of(kind) != "keras" or definition_of(kind)) else ""
    usual = _usual_inputs(name, f"{body} {hints.get('<layers>', '')} {source_of(function)}", hints, per_example)
    options = []
    if typed := _annotated(annotation, hints):
        options.append(Option(array_literal(typed[0], [BATCH] * per_example + typed[1]), "its annotation"))
    if sizes := _documented(source_of(function) + body, name, hints, only=len(arrays) == 1):
        sizes = [BATCH] * (per_example and sizes[0] != BATCH) + sizes
        dtypes = ("i32", "f32") if len(sizes) <= 2 and usual[0].startswith("i32") else ("f32",)
        dtypes = ("bool",) if "mask" in name else ("i32",) if "position" in name else dtypes
        options += [Option(array_literal(dtype, sizes), "its docstring") for dtype in dtypes]
    options += object_options(function, name, annotation, home, bindings, weights=bool(_WEIGHTS.fullmatch(name)))
    holds_weights = re.search(rf"\b{re.escape(name)}\.(params|apply_fn|apply_gradients)\b", source_of(function))
    if (_OBJECT.fullmatch(name) or holds_weights) and not body:
        # No array can stand for these, so there is nothing to try but what the file itself offers.
        return Slot(name, options or [Option(bindings.bind(None, f"<{name}>"), NOWHERE)])
    if annotation and re.search(r"\bNone\b|Optional", ast.unparse(annotation)) and "mask" not in name and not options:
        options.append(Option("None"))
    options += state_options(kind, name, home, bindings) if body else []
    length = hinted("length", hints) or LENGTH
    first_input = next((array for array in arrays if not re.fullmatch(r"w\d*", array)), None)
    is_main = name == first_input and name not in ("t", "time")
    for pattern, forms in _SIDE_INPUTS.items():
        if re.fullmatch(pattern, name) and not is_main and not (name == "y" and "x" not in arrays and not field):
            options += [Option(form.format(main=f"{BATCH}, {length}", batch=BATCH, length=length)) for form in forms]
    if not field:
        values = functools.partial(
            input_slot, callee, hints=hints, home=home, bindings=bindings, method=method, field=True
        )
        options += structured_options(
            name, "".join(linecache.getlines(home.path)), annotation, home, lambda key: values(key).options
        )
    # What is neither the main input nor named like an array may be a flag or a count.
    is_tested = re.search(rf"\b(if|not|and|or) {re.escape(name)}\b", source_of(function))
    scalar = fixed(False) if is_tested else "«8|16»"
    if is_static(function, name):
        return Slot(name, [*options, Option(scalar), Option(fixed(None))])
    scalars = [] if is_main or field or options or name in ("x", "inputs") else [scalar]
    return Slot(name, [*options, *map(Option, [usual[0], *scalars, *usual[1:]])])
