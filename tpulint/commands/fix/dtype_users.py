"""Finds a user of edited code, other than the traced call, whose numbers a dtype edit may change."""

import ast
import os
import re
from collections.abc import Iterator

from tpulint.commands.fix.trials import Linted
from tpulint.commands.fix.uses import Doubt, Use, WholeProject, reads
from tpulint.ir.program import Frame
from tpulint.source.resolver import Symbol
from tpulint.source.syntax import DEFINITIONS, dotted_name, last_name

_NOT_F32 = re.compile(r"(b?float|b?f|fp)16|half|float8\w*|float64|complex\d*|\w*x64", re.IGNORECASE)
_READS_SETTINGS = re.compile(r"yaml|toml(lib)?|loads?|argparse|argv|environ|getenv|FLAGS|hydra|OmegaConf|gin|tyro")
"""A dtype may come in through any of these."""
_NARROW = ("bf16", "f16")


def _top(use: Use) -> ast.AST:
    """The statement of the module that has it."""
    return [use.node, *use.file.around(use.node)][-2]


class DtypeUsers:
    def __init__(self, linted: Linted, everything: list[Linted], line: Frame, project: WholeProject) -> None:
        """`linted` has the finding, on that `line`."""
        self._linted, self._everything, self._line, self._project = linted, everything, line, project
        chains = {op.frames for op, _ in linted.subject.timeline.ops()}
        self._run = {(os.path.realpath(frame.path), frame.line) for frames in chains for frame in frames}

    def doubt(self, edited: Use, *, spares_f32: bool) -> str:
        """`spares_f32` tells that the edit changes nothing for a user who computes in f32."""
        try:
            users = [user for user in self._users(edited, set()) if not self._is_init(user)]
        except Doubt as doubt:
            return str(doubt)
        if own := next(filter(self._is_the_traced_call, users), None):
            users = [user for user in users if user != own]
        for user in users:
            if not (spares_f32 and self._is_f32(user)):
                return f"it may change the numbers of the use at {user}"
        return "" if spares_f32 else self._traced_in_f32()

    def _users(self, inside: Use, seen: set[ast.AST]) -> Iterator[Use]:
        """The uses, outside what the trace ran, of the class, function or global that has this code."""
        top = _top(inside)
        if top in seen:
            return
        seen.add(top)
        targets = top.targets if isinstance(top, ast.Assign) else [getattr(top, "target", top)]
        for name in [top.name] if isinstance(top, DEFINITIONS) else filter(None, map(last_name, targets)):
            for use in self._project.uses(name, inside.file.tree, inside.file):
                yield from self._through(use, seen)

    def _through(self, use: Use, seen: set[ast.AST]) -> Iterator[Use]:
        parent, top = use.file.parents[use.node], _top(use)
        if use.node in (getattr(parent, "annotation", None), getattr(parent, "returns", None)):
            return
        if self._was_run(use):
            yield from self._users(use, seen)
        elif variable := self._variable(use):
            if variable.node not in seen:
                seen.add(variable.node)
                for read in self._project.uses(last_name(variable.node), variable.scope, use.file):
                    yield from self._through(read, seen)
        else:
            yield use
            if isinstance(top, DEFINITIONS) and not self._is_init(use):
                # One call of `main` adds no user, but a helper with several callers does.
                callers = list(self._users(use, seen))
                yield from (each for n, each in enumerate(callers) if n or each.file is not use.file)

    def _was_run(self, use: Use) -> bool:
        """Whether the use is part of the traced model. A class's other methods, apart from its set-up, are not."""
        if not isinstance(top := _top(use), DEFINITIONS):
            return False
        functions = [each for each in use.file.around(use.node) if isinstance(each, ast.FunctionDef)]
        unit = functions[-1] if functions and functions[-1].name not in ("setup", "__init__") else top
        path = os.path.realpath(use.file.path)
        return any((path, line) in self._run for line in range(unit.lineno, (unit.end_lineno or 0) + 1))

    def _variable(self, use: Use) -> Use | None:
        """The `model` of `model = Net()`, or the `step` of `step = jax.jit(update)`."""
        parent = use.file.parents[use.node]
        builds = use.call and last_name(use.node)[:1].isupper()
        wraps = not use.call and last_name(getattr(parent, "func", parent)) in ("jit", "partial")
        match use.file.parents.get(parent):
            case ast.Assign(targets=[ast.Name() as target]) if builds or wraps:
                return Use(target, use.file)
        return None

    def _method_call(self, use: Use, name: str) -> ast.Call | None:
        """As in `Net().apply(...)` and `model.apply(...)`."""
        method = use.file.parents[use.call or use.node]
        return Use(method, use.file).call if isinstance(method, ast.Attribute) and method.attr == name else None

    def _is_init(self, use: Use) -> bool:
        """The weights have their own dtype, so they stay the same."""
        return bool(self._method_call(use, "init"))

    def _is_the_traced_call(self, use: Use) -> bool:
        """A declared target has no call in the source. Any other has one, in its own file."""
        trace = self._linted.call.trace
        if trace.origin == "declared" or os.path.realpath(use.file.path) != os.path.realpath(trace.path):
            return False
        # The traced call is of the whole model, not of a part that the model itself uses.
        others = (Use(node, use.file) for node in reads(last_name(use.node), use.file.tree))
        if isinstance(_top(use), ast.ClassDef) or any(self._was_run(each) for each in others):
            return False
        # Discovery may have taken the input from an `init`, and an `apply` to another is then a second user.
        applied = self._method_call(use, "apply")
        inits = [call for call in use.file.calls if last_name(call.func) == "init" and call.args]
        inputs = {ast.unparse(call.args[-1]) for call in inits}
        return not (applied and inputs) or not inputs.isdisjoint(map(ast.unparse, applied.args))

    def _is_f32(self, user: Use) -> bool:
        """Whether neither its file nor anything that the file refers to names another dtype, or is told one."""
        for call in user.file.calls:
            told = [keyword.value for keyword in call.keywords if (keyword.arg or "").endswith("dtype")]
            told += call.args[:1] if last_name(call.func) in ("astype", "dtype") else []
            is_ours = call is user.call or (call.func is not user.node and last_name(call.func)[:1].isupper())
            if is_ours and any(keyword.arg is None for keyword in call.keywords):
                return False
            if not all(re.search(r"int\d*|float32|bool|^self\.", ast.unparse(each)) for each in told):
                return False
        pending = [
            Use(each, user.file) for each in user.file.tree.body if getattr(each, "name", "") != "tpulint_targets"
        ]
        seen = set(pending)
        for statement, file in pending:
            for node in ast.walk(statement):
                word = node.value if isinstance(node, ast.Constant) else last_name(node)
                if isinstance(word, str) and _NOT_F32.fullmatch(word):
                    return False
                if _READS_SETTINGS.fullmatch(last_name(node)):
                    return False
                found = self._project.resolve(file, dotted_name(node)) if last_name(node) else []
                new = {Use(each.statement, each.file) for each in found if isinstance(each, Symbol)} - seen
                seen |= new
                pending += new
        return True

    def _traced_in_f32(self) -> str:
        """A traced call may itself reach the line from a second place, with f32."""
        for linted in self._everything:
            is_narrow: dict[tuple[Frame, ...], bool] = {}
            for op, _ in linted.subject.timeline.ops() if linted.call.subject else ():
                if op.frames and op.frames[0][:2] == self._line[:2]:
                    has_narrow = any(tensor.dtype in _NARROW for tensor in op.inputs)
                    is_narrow[op.frames[1:]] = is_narrow.get(op.frames[1:], False) or has_narrow
            if not all(is_narrow.values()):
                return f"{linted.call.trace.name} also runs this line on f32, whose numbers would change"
        return ""
