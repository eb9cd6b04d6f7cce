import ast
import os
from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.diagnostics.impact import Unchecked
from tpulint.diagnostics.problem import Problem
from tpulint.diagnostics.report import NOTHING_CHECKED
from tpulint.diagnostics.roles import is_model_step, is_set_up, role_of
from tpulint.ir.program import Frame
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Run
from tpulint.source.span import Span
from tpulint.source.survey import COMPILERS, GRADIENTS, MATMULS
from tpulint.source.syntax import last_name, words_in
from tpulint.source.text import Unreadable

_OPT_OUT = f'if that is meant, add "{NOTHING_CHECKED}" to `ignore` in the settings'


def check_run(run: Run) -> Iterator[Problem]:
    """A call with no matmul may prepare data or be all that the script is for, so the rest of its source decides."""
    # One forward pass, to check the model before it is saved and trained, is no step.
    is_cut_short = run.tally.is_cut_short
    steps = [(program, calls) for program, calls in run.programs if is_model_step(program, calls)]
    if not run.programs or (steps and not is_cut_short) or any(role_of(*step) == "training" for step in steps):
        return
    others = [(program, calls) for program, calls in run.programs if not is_set_up(program)]
    lines_run = {frame[:2] for program, _ in others for op in every_op(program.body) for frame in op.frames}
    missed = next((frame for path in _files(run) for frame in _model_code(run, path, lines_run, bool(steps))), None)
    only_began = all(calls == 1 for _, calls in others or run.programs)
    if not missed and (steps or not (only_began and (not others or run.tally.ending))):
        return
    ending = f"was stopped {run.tally.ending}" if run.tally.ending else "ended"
    kind = "training" if steps else "training or inference"
    names = ", ".join(dict.fromkeys(each.site.function for each in run.tally.calls))
    way = (
        "raise --timeout or --steps, or turn off what stopped it, such as a checkpoint before the first step"
        if run.tally.ending
        else "give it the arguments and environment with which it trains, and jit the step; -v shows what it printed"
    )
    yield Problem(
        Frame(run.script, 1) if os.path.isfile(run.script) else run.tally.calls[0].site.frames[0],
        f"no {kind} step was checked: the script {ending}, having called only {names}",
        f"{way}; {_OPT_OUT}",
        Unchecked(),
        related=[(missed, "no jitted call reached this")] if missed else [],
    )


def _files(run: Run) -> list[str]:
    callers = (frame.path for each in run.tally.calls for frame in each.site.frames)
    return [path for path in dict.fromkeys([run.script, *callers, *run.tally.files]) if os.path.isfile(path)]


def _model_code(run: Run, path: str, lines_run: set[tuple[str, int]], gradients_only: bool) -> Iterator[Frame]:
    """Gradients, modules and jitted matmuls of which no line ran."""
    try:
        nodes = list(ast.walk(run.sources.text(path).parse()))
    except Unreadable:
        return
    jits = (node for node in nodes if isinstance(node, ast.Call) and words_in(node.func) & COMPILERS)
    jitted = {word for call in jits for argument in call.args[:1] for word in words_in(argument)}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Name) and last_name(node) in GRADIENTS:
            is_model = isinstance(node, ast.Attribute) or node.id != "grad"
        elif gradients_only:
            continue
        elif isinstance(node, ast.ClassDef):
            is_model = any(last_name(base) == "Module" for base in node.bases)
        elif isinstance(node, ast.FunctionDef):
            is_jitted = node.name in jitted or any(words_in(each) & COMPILERS for each in node.decorator_list)
            # A simulation may well have a jitted helper that it does not use.
            is_model = is_jitted and (_multiplies(node) or not _carries_state(run))
        else:
            continue
        if is_model and not any((path, n) in lines_run for n in range(node.lineno, (node.end_lineno or 0) + 1)):
            yield Frame(path, node.lineno)


def _multiplies(node: ast.AST) -> bool:
    return bool(words_in(node) & MATMULS) or any(isinstance(child, ast.MatMult) for child in ast.walk(node))


def _carries_state(run: Run) -> bool:
    return any(argument.fed_back for program, _ in run.programs for argument in program.arguments.values())


def none_traced(folder: str, models: int, path: str) -> Problem:
    return Problem(
        Span(path),
        f"nothing was checked in {folder}: it has {plural(models, 'model')}, and none was traced",
        f"TPU001 says what stopped each: mend that, or name the training script with --command; {_OPT_OUT}",
        Unchecked(),
    )


def none_recognised(folder: str, path: str, package: str) -> Problem:
    return Problem(
        Span(path),
        f"nothing was checked in {folder}: {path} may hold a model, but it needs {package}, which is not installed",
        f"install it, or name the project's interpreter with --python; {_OPT_OUT}",
        Unchecked(),
    )


RULE = Rule(
    NOTHING_CHECKED, "nothing-checked", "A run reached no step, or no model in a folder was traced", check_run=check_run
)
