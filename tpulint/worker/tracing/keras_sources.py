"""Looks in the source for the lines that made a Keras model's layers, when tpulint was not there to see it."""

import ast
import contextlib
import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tpulint.ir.program import Frame
from tpulint.source.syntax import frame_of, last_name
from tpulint.worker.compat.keras import layers_in
from tpulint.worker.runtime.frames import frames_from, is_user_file, module_files

_Candidate = tuple[str, ast.Call]


def likely_places(model: Any) -> dict[Any, tuple[Frame, ...]]:
    """A layer has one if a single call of its class agrees with its settings best, and in at least one."""
    layers = list(layers_in(model))
    calls = list(_calls_of({type(layer).__name__ for layer in layers}))
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    names = {each.get("__file__"): each for each in modules}
    places: dict[Any, tuple[Frame, ...]] = {}
    for layer in layers:
        own = [(path, call) for path, call in calls if last_name(call.func) == type(layer).__name__]
        scores = [_agreement(call, layer, names.get(path) or vars(sys.modules["__main__"])) for path, call in own]
        if max(scores, default=0) > 0 and scores.count(max(scores)) == 1:
            places[layer] = (frame_of(*own[scores.index(max(scores))]),)
    return places


def _calls_of(classes: set[str]) -> Iterator[_Candidate]:
    # A notebook's cells are only in `linecache`.
    paths = {*(frame.path for frame in frames_from(sys._getframe())), *module_files(), *linecache.cache}
    for path in sorted(filter(is_user_file, paths)):
        text = "".join(linecache.getlines(path))
        with contextlib.suppress(SyntaxError, ValueError):
            nodes = ast.walk(ast.parse(text)) if "keras" in text or any(name in text for name in classes) else ()
            yield from ((path, n) for n in nodes if isinstance(n, ast.Call) and last_name(n.func) in classes)


def _agreement(call: ast.Call, layer: Any, names: Mapping[str, Any]) -> int:
    """How many of its constant arguments are the layer's settings. 0 if one is not."""
    try:
        settings = layer.get_config()
    except Exception:
        return 0
    parameters = list(inspect.signature(type(layer).__init__).parameters)[1:]
    agreed = 0
    for name, node in [*zip(parameters, call.args), *((keyword.arg, keyword.value) for keyword in call.keywords)]:
        is_global = isinstance(node, ast.Name) and node.id.isupper()
        value = names.get(last_name(node)) if is_global else node.value if isinstance(node, ast.Constant) else None
        if type(value) in (int, str, bool) and type(settings.get(name)) is type(value):
            if value != settings[name]:
                return 0
            agreed += 1
    return agreed
