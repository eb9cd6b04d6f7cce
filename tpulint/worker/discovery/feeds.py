"""Reads a model's input shapes off the calls that feed it."""

import ast
import inspect

from tpulint.source.syntax import dotted_name, last_name, words_in
from tpulint.worker.discovery.evidence import is_test
from tpulint.worker.discovery.sites import CallSite
from tpulint.worker.discovery.sizes import BATCH, LENGTH, doubtful
from tpulint.worker.discovery.sketch import Option
from tpulint.worker.discovery.spelling import array_literal, dtype_of
from tpulint.worker.loading.scope import Scope
from tpulint.worker.tracing.frameworks import is_array


def fed_arrays(
    site: CallSite, parameters: list[inspect.Parameter], per_example: bool, home: Scope
) -> dict[str, Option]:
    """The arrays that a call gives the model. Those of `init` are dummies, whose batch is not the real one."""
    how = last_name(site.call.func)
    args, kwargs = site.arguments()
    wrapped = _wrapped_method(site.call.func)
    how = wrapped or how
    skipped = how in ("init", "apply", "init_with_output", "tabulate")
    values = {name: v for name, (v, _) in [*zip((p.name for p in parameters), args[skipped:]), *kwargs.items()]}
    options = {}
    for name, value in values.items():
        if is_array(value) and value.shape and dtype_of(value) not in ("key", "u32"):
            sizes = list(map(str, value.shape))
            if per_example and isinstance(site.call.func, ast.Name):
                sizes.insert(0, BATCH)
            elif (skipped and how != "apply") or is_test(site.scope.path):
                # A dummy's length is as arbitrary as its batch, and so is any size in a test.
                toy = is_test(site.scope.path) or dtype_of(value)[0] in "ib"
                sizes = [BATCH, *(doubtful(size) if toy else str(size) for size in value.shape[1:])]
                if len(sizes) > 1 and value.shape[1] <= 4 and dtype_of(value)[0] in "ib":
                    sizes[1] = LENGTH
            options[name] = Option(array_literal(dtype_of(value), sizes), site.location(home))
    return options


def _wrapped_method(func: ast.expr) -> str | None:
    """`init` for `jax.jit(model.init)`."""
    return last_name(func.args[0]) if isinstance(func, ast.Call) and func.args else None


def is_feed(site: CallSite, names: set[str]) -> bool:
    """Whether it calls, initialises or applies something that was built from one of these names."""
    func = site.call.func
    func = (
        func.args[0]
        if isinstance(func, ast.Call) and func.args and dotted_name(func.func).endswith(("jit", "vmap"))
        else func
    )
    if isinstance(func, ast.Attribute):
        if func.attr not in ("init", "apply", "init_with_output", "tabulate"):
            return False
        method, func = func.attr, func.value
        # A helper such as `initial_params(key, model)` may get its model from another file.
        if method == "init" and dotted_name(func) == "model" and "model" in site.scope.arguments:
            return True
    elif site.defined(func) is not None or dotted_name(func) in names:
        return False
    return any(words_in(code) & names for _, code, _ in site.scope.reach(func, site.position))
