from collections.abc import Iterator

from tpulint.diagnostics.impact import Compiles
from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Run, SourceFile
from tpulint.rules.recompiles.causes import recompiles_in
from tpulint.rules.recompiles.recompiling import recompile_problem, source_compiles
from tpulint.rules.source_faults import problem_of


def check_run(run: Run) -> Iterator[Problem]:
    for recompiles in recompiles_in(run):
        if recompiles.kind not in ("function", "object") or recompiles.cycles:
            continue
        if recompiles.kind == "function":
            cause = "it is a new function object each time"
            help = "define and jit it once, outside the loop, and pass what changes as an argument"
        else:
            name = recompiles.each[0].changes[0].name
            cause = f"{name} is a new object each time, and jit compares it by identity"
            help = f"make {name} once, outside the loop, or give its class __eq__ and __hash__"
        yield recompile_problem(recompiles, cause, help)


def check_source(file: SourceFile) -> Iterator[Problem]:
    for fault in file.faults:
        form, subject = fault.form, fault.subject
        cure = "make it once, outside the loop, and pass what changes as an argument"
        if fault.kind == "fresh_function":
            what = f"a new {form} is jitted"
        elif fault.kind == "fresh_body":
            what = f"{subject} outside jit gets a new {form}"
            cure = f"call {subject} inside a function that is jitted once, and pass what changes as an argument"
        elif fault.kind == "fresh_argument":
            what = f"{subject} holds a new {form}"
        else:
            continue
        message = f"{what} on each pass of a loop, so it compiles each time"
        yield problem_of(fault, message, cure, Compiles(), "made anew here", "called here", source_compiles(fault))


RULE = Rule(
    "TPU203",
    "fresh-function",
    "A new function object is compiled on each pass",
    check_run=check_run,
    check_source=check_source,
)
