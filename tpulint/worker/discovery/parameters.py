"""Reads a function's parameters, and knows the ones that take a flag or a key and no array."""

import ast
import contextlib
import inspect
import re
import textwrap
from typing import Any

from tpulint.worker.discovery.sites import is_jitted
from tpulint.worker.discovery.sizes import fixed
from tpulint.worker.tracing.frameworks import framework_of, is_transformed

_TRAINING = re.compile(r"(is_)?train(ing)?(_mode)?|enable_dropout")
_EVALUATING = re.compile(r"deterministic|inference|(is_)?eval(uate|_mode)?|use_running_average|test")
_KEY = re.compile(r"(\w+_)?(prng|rng)(_?key)?|((prng|random|dropout|sample|noise)_?)?key")


def called_function(callee: Any, method: str = "") -> Any:
    """The function whose parameters the call's arguments go to."""
    if is_transformed(callee):
        # Haiku keeps the function under this private name; a test pins it.
        return getattr(callee.init, "_original_fn", lambda x: x)
    if inspect.isclass(callee) or (framework_of(type(callee)) and not is_jitted(callee)):
        kind = callee if inspect.isclass(callee) else type(callee)
        return getattr(kind, method or ("call" if framework_of(kind) == "keras" else "__call__"))
    return callee


def signature_of(function: Any, *, has_self: bool) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())[has_self:]
    except (TypeError, ValueError):
        return []


def parameters_of(callee: Any, method: str = "") -> list[inspect.Parameter]:
    function = called_function(callee, method)
    parameters = signature_of(function, has_self=function is not callee and not is_transformed(callee))
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    # A wrapper such as `Sequential` takes `*args` and passes them on.
    if parameters and parameters[0].kind == inspect.Parameter.VAR_POSITIONAL:
        return [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY), *named]
    return named


def source_of(value: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(inspect.unwrap(value) if inspect.isroutine(value) else value))
    except (OSError, TypeError, SyntaxError, ValueError):
        return ""


def is_supplied(parameter: inspect.Parameter, train: bool) -> bool:
    """Optional arguments keep their defaults, except those that a model often cannot do without."""
    name, default = parameter.name, parameter.default
    is_mode = bool(_TRAINING.fullmatch(name) or _EVALUATING.fullmatch(name))
    wanted = is_mode or _KEY.fullmatch(name) or name == "rngs"
    return default is parameter.empty or bool(wanted and default is None) or (is_mode and train)


def plain_option(name: str, annotation: str, train: bool) -> str | None:
    """For an argument that is no array."""
    if _TRAINING.fullmatch(name) or _EVALUATING.fullmatch(name):
        return str(train == bool(_TRAINING.fullmatch(name)))
    if name == "rngs" or "Rngs" in annotation:
        return "rngs"
    if _KEY.fullmatch(name) or "PRNGKey" in annotation:
        return "key"
    if not annotation and re.match(r"(use|is|has|test|return|update|enable|with)_", name):
        return fixed(False)
    return {"bool": fixed(False), "float": fixed(0.1), "int": fixed(8)}.get(annotation)


def is_static(function: Any, name: str) -> bool:
    """Whether the function's decorator has jit take this argument as a Python value."""
    position = next((index for index, p in enumerate(parameters_of(function)) if p.name == name), None)
    declared = " ".join(
        re.findall(r"static_\w+=(\([^)]*\)|\[[^\]]*\]|[^,)]+)", source_of(function).partition("def ")[0])
    )
    return bool({name, str(position)} & set(re.findall(r"\w+", declared)))


def annotation_of(function: Any, name: str) -> ast.expr | None:
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(source_of(function))):
            if isinstance(node, ast.arg) and node.arg == name:
                text = node.annotation.value if isinstance(node.annotation, ast.Constant) else None
                return ast.parse(text, mode="eval").body if isinstance(text, str) else node.annotation
    return None
