"""`model.init` and `tx.init` give new arrays, unless the project has an initializer that hands out an existing one."""

import ast
import re
from collections.abc import Iterator

from tpulint.commands.fix.ownership.libraries import function_effect
from tpulint.commands.fix.uses import Use, WholeProject
from tpulint.source.module import File
from tpulint.source.resolver import Library
from tpulint.source.syntax import dotted_name, last_name

_DECLARATIONS = {"param": 1, "variable": 2, "get_parameter": 3, "get_state": 3}
"""With the position of the initializer among the arguments."""
_KEYWORD = re.compile(r"\w+_init|init_fn")
# These optimizers may keep the parameters themselves in their state.
_COPYING_OPTIMIZERS = r"optax\.contrib|from optax import .*contrib|\blookahead\(|\bGradientTransformation\w*\("


def doubt_about_init(project: WholeProject) -> str:
    for file in project.matching(_COPYING_OPTIMIZERS):
        line = next(n for n, text in enumerate(file.source.lines, 1) if re.search(_COPYING_OPTIMIZERS, text))
        return f"may hold the parameters twice, through the optimizer at {Use(ast.Pass(lineno=line), file)}"
    for file in project.matching(rf"\.({'|'.join(_DECLARATIONS)})\(|_init\s*[:=]"):
        for initializer in _initializers(file):
            if not _makes_new(initializer, file, project):
                return f"may hold an array that the initializer at {Use(initializer, file)} hands out"
    return ""


def _initializers(file: File) -> Iterator[ast.expr]:
    for call in file.calls:
        if (position := _DECLARATIONS.get(last_name(call.func))) is not None:
            yield from call.args[position : position + 1]
        yield from (keyword.value for keyword in call.keywords if _KEYWORD.fullmatch(keyword.arg or ""))
    for node in file.parents:
        if isinstance(node, ast.AnnAssign) and node.value and _KEYWORD.fullmatch(last_name(node.target)):
            yield node.value


def _makes_new(node: ast.expr, file: File, project: WholeProject) -> bool:
    # A field such as `self.kernel_init` is checked where it is given.
    if isinstance(node, ast.Constant) or re.fullmatch(r"self\.\w+_init", dotted_name(node)):
        return True
    if isinstance(node, ast.Lambda):
        body = node.body
        is_call = isinstance(body, ast.Call) and _makes_new(body.func, file, project)
        return is_call or isinstance(body, ast.BinOp | ast.Constant)
    if isinstance(node, ast.Call):
        if last_name(node.func) in ("constant", "Constant"):
            return all(isinstance(each, ast.Constant) for each in node.args) and not node.keywords
        if last_name(node.func).startswith("with_") and node.args:
            return _makes_new(node.args[0], file, project)
        return _makes_new(node.func, file, project)
    found = project.resolve(file, dotted_name(node))
    return bool(found) and all(
        isinstance(each, Library) and (".initializers." in each.name or function_effect(each.name, set()) == "array")
        for each in found
    )
