import re
import shlex
from collections.abc import Iterator

from tpulint.base.paths import display_path
from tpulint.diagnostics.impact import Unchecked
from tpulint.diagnostics.problem import Problem
from tpulint.protocol.messages import Trace
from tpulint.protocol.notation import EXAMPLE, is_complete
from tpulint.rules.base import Rule, Untraced

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([^']+)'")
_OTHER_VERSION = re.compile(r"AttributeError: (module '|jax\.\S+ was removed)|ImportError: cannot import name")


def check_untraced(call: Untraced) -> Iterator[Problem]:
    trace, failure = call.trace, call.failure
    if failure.is_explained:
        return
    frame, *callers = failure.frames or (trace.anchor,)
    verb = "check" if trace.origin == "observed" else "trace"
    blames_guesses = trace.guessed and not any(e.match(failure.reason) for e in (_MISSING_MODULE, _OTHER_VERSION))
    subject = f"could not {verb} {shortened(trace.name)}{' with guessed arguments' * bool(blames_guesses)}"
    yield Problem(
        frame,
        f"{f'{trace.name} would fail here' if failure.was_passed else subject}: {failure.reason}",
        way_out(trace),
        Unchecked(was_asked_for=call.alone or trace.origin == "declared"),
        related=[(caller, "called from here") for caller in callers[-1:]],
        cost={"reason": failure.reason},
        holds_at_any_size=True,
        basis="source",
    )


def way_out(trace: Trace) -> str:
    failure = trace.failure
    if failure and failure.advice:
        return failure.advice
    if trace.origin == "declared" and not trace.call:
        return "fix the error, or the function and the arguments that are declared for it"
    if trace.call and not is_complete(trace.call):
        return f"define tpulint_targets() in the file, to return {{{trace.name!r}: (function, args)}}"
    opening = "fix the error or the target" if trace.origin == "declared" else "say how to call it, with its real sizes"
    if failure and (missing := _MISSING_MODULE.match(failure.reason)):
        opening = f"install {missing[1]}, or name an interpreter that has it with --python, and then run"
    elif failure and _OTHER_VERSION.match(failure.reason):
        opening = "update the code, or name an interpreter that has its libraries' versions with --python, and then run"
    elif failure and failure.lacks:
        opening = f"install {failure.lacks[0]}, so that {failure.lacks[1]} can be read for its arguments, or {opening}"
    return f"{opening}: tpulint {shell_word(display_path(trace.path))} --target {shell_word(trace.call or EXAMPLE)}"


def shell_word(text: str) -> str:
    return f'"{text}"' if "'" in text and not set(text) & set('"$`\\!') else shlex.quote(text)


def shortened(name: str) -> str:
    return name if len(name) <= 60 else f"{name.partition('(')[0]}(...)"


RULE = Rule(
    "TPU001",
    "untraced-model",
    "A model could not be traced, so nothing is known about it",
    check_untraced=check_untraced,
    is_advice=True,
)
