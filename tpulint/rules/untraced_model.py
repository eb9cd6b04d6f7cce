import re
import shlex
from collections.abc import Iterator

from tpulint.findings import Finding, Severity
from tpulint.messages import Trace
from tpulint.notation import EXAMPLE, is_complete
from tpulint.rules.base import Rule, Subject
from tpulint.source.files import display_path

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([^']+)'")


def check(subject: Subject) -> Iterator[Finding]:
    trace, failure = subject.trace, subject.trace.failure
    if not failure or failure.is_explained:
        return
    severity: Severity = "warning" if subject.alone or trace.origin == "declared" else "note"
    frame, *callers = failure.frames or (trace.anchor,)
    advice = _advice(trace)
    related = tuple(subject.related(caller, "called from here") for caller in callers[-1:])
    verb = "check" if trace.origin == "observed" else "trace"
    message = (
        f"could not {verb} {shortened(trace.name)}{' with guessed arguments' * bool(trace.guessed)}: {failure.reason}"
    )
    yield RULE.finding(
        subject, frame, severity, message, advice, related=related, basis="source", cost={"reason": failure.reason}
    )


def _advice(trace: Trace) -> str:
    if trace.failure and trace.failure.advice:
        return trace.failure.advice
    if trace.origin == "declared" and not trace.call:
        return "fix the error, or the function and the arguments that are declared for it"
    if trace.call and not is_complete(trace.call):
        return f"define tpulint_targets() in the file, to return {{{trace.name!r}: (function, args)}}"
    opening = "fix the error or the target" if trace.origin == "declared" else "say how to call it, with its real sizes"
    if trace.failure and (missing := _MISSING_MODULE.match(trace.failure.reason)):
        opening = f"install {missing[1]}, name an interpreter that has it with --python, or declare a call without it"
    return f"{opening}: tpulint {shell_word(display_path(trace.path))} --target {shell_word(trace.call or EXAMPLE)}"


def shell_word(text: str) -> str:
    return f'"{text}"' if "'" in text and not set(text) & set('"$`\\!') else shlex.quote(text)


def shortened(name: str) -> str:
    return name if len(name) <= 60 else f"{name.partition('(')[0]}(...)"


RULE = Rule("TPU001", "untraced-model", "A model could not be traced, so nothing is known about it", check)
