"""Puts the faults that `source.flow` finds into words, under the codes that traces and runs use too."""

import ast
from typing import Any, NamedTuple

from tpulint.base.paths import display_path
from tpulint.base.units import plural
from tpulint.diagnostics.findings import Finding, Related, Severity
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule
from tpulint.rules.coverage import unreadable_file
from tpulint.rules.host import eager_work, host_callback, host_read
from tpulint.rules.recompiles import changing_static, data_dependent_shape, fresh_function, varying_shape
from tpulint.source.files import Sources
from tpulint.source.span import Span
from tpulint.static.flow.faults import Fault, Place
from tpulint.static.flow.walk import Exhausted

_BUCKETS = "round the size up to one of a few buckets, such as multiples of 128, and mask the padding"
# By cause: how the shape varies, what happens at its origin, and the cure.
_VARIATIONS = {
    "counter": (
        "changes with the loop",
        "the size comes from here",
        "keep the largest shape and mask the rest, or take a fixed window with lax.dynamic_slice_in_dim",
    ),
    "data": ("follows the data", "the size comes from here", _BUCKETS),
    "random": ("is drawn at random", "the size comes from here", _BUCKETS),
    "longest": ("follows the longest item of each batch", "the longest is taken here", _BUCKETS),
    "mask": ("follows a selection from the data", "selected here", "pass the whole array and the mask, or pad"),
    "grown": (
        "grows on each pass",
        "it grows here",
        "allocate the full size once, and write into it with x.at[i].set(...) or lax.dynamic_update_slice",
    ),
    "appended": (
        "grows on each pass",
        "it grows here",
        "keep an array of the full size, write into it with x.at[i].set(...), and mask the rest",
    ),
}
_HOIST = "make it once, outside the loop, and pass what changes as an argument"


class _Words(NamedTuple):
    rule: Rule
    message: str
    help: str
    origin: str
    others: str = ""
    detail: str = ""


def finding_of(fault: Fault, sources: Sources) -> Finding:
    words = _words(fault)
    span = span_of(fault.place, sources)
    places = [(fault.origin, words.origin), *((place, words.others) for place in fault.others)]
    related = dict.fromkeys(Related(span_of(place, sources), text) for place, text in places if place)
    severity: Severity = "error" if fault.kind == "traced_shape" and not fault.doubt else "warning"
    cost: dict[str, Any] = {"construct": fault.form}
    if fault.passes:
        cost["passes"] = fault.passes
    return Finding(
        words.rule.code,
        words.rule.name,
        "note" if fault.doubt == "strong" else severity,
        words.message,
        words.help,
        span,
        basis="source",
        cost=cost,
        related=tuple(each for each in related if each.span != span),
        detail=words.detail,
    )


def unfinished(path: str, start: ast.stmt | ast.expr | None, error: Exception, sources: Sources) -> Finding:
    """Silence would pass for a clean result."""
    rule = unreadable_file.RULE
    span = span_of(Place(path, start), sources) if start else Span(display_path(path))
    if isinstance(error, Exhausted):
        message, advice = "this code is nested too deeply for the source rules to finish", "check it with `tpulint run`"
        return Finding(rule.code, rule.name, "note", message, advice, span, basis="source")
    message = f"the source rules failed here, so faults may be missed ({type(error).__name__}: {error})"
    advice = "this is a bug in tpulint: please report it, and check the code with `tpulint run` meanwhile"
    return Finding(rule.code, rule.name, "warning", message, advice, span, basis="source")


def span_of(place: Place, sources: Sources) -> Span:
    node = place.node
    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.For | ast.While):
        return sources.span(Frame(place.path, node.lineno))
    return sources.span(
        Frame(place.path, node.lineno, column=node.col_offset, end_line=node.end_lineno, end_column=node.end_col_offset)
    )


def _words(fault: Fault) -> _Words:
    form, subject = fault.form, fault.subject
    compiles = f"up to {plural(fault.passes, 'compile')}" if fault.passes else "up to one compile for each pass"
    match fault.kind:
        case "traced_shape":
            what, cure = data_dependent_shape.FORMS[form]
            return _Words(data_dependent_shape.RULE, f"{what}, which jit cannot compile", cure, "compiled from here")
        case "eager_shape":
            what, cure = data_dependent_shape.FORMS[form]
            message = f"{what}, so the ops on it compile again for each new size in this loop"
            return _Words(data_dependent_shape.RULE, message, cure, "", detail=f"for each op, {compiles}")
        case "varying_argument" if form == "ragged":
            return _short_batch(fault)
        case "varying_argument":
            how, origin, cure = _VARIATIONS[form]
            message = f"the shape of {subject} {how}, and each new shape compiles again"
            return _Words(varying_shape.RULE, message, cure, origin, detail=compiles)
        case "varying_operand":
            how, origin, cure = _VARIATIONS[form]
            rule = data_dependent_shape.RULE if form in ("mask", "data") else varying_shape.RULE
            message = f"the shape in this eager op {how}, and each new shape compiles again"
            return _Words(rule, message, cure, origin, detail=f"for each op, {compiles}")
        case "fresh_function":
            message = f"a new {form} is jitted on each pass of a loop, so it compiles each time"
            return _Words(fresh_function.RULE, message, _HOIST, "made anew here", "called here", compiles)
        case "fresh_body":
            message = f"{subject} outside jit gets a new {form} on each pass of a loop, so it compiles each time"
            cure = f"call {subject} inside a function that is jitted once, and pass what changes as an argument"
            return _Words(fresh_function.RULE, message, cure, "made anew here", detail=compiles)
        case "fresh_argument":
            message = f"{subject} holds a new {form} on each pass of a loop, so it compiles each time"
            return _Words(fresh_function.RULE, message, _HOIST, "made anew here", detail=compiles)
        case "changing_static":
            message = f"{subject} is static and keeps changing, and each new value compiles again"
            cure = "pass it as a traced array; if it sets a shape, round it up to one of a few buckets"
            return _Words(changing_static.RULE, message, cure, "the value comes from here", detail=compiles)
        case "read":
            message = f"{form} makes the host wait for `{subject}` on every pass of the loop"
            cure = "keep the values on the device, and read them once every N steps or after the loop"
            detail = "the device idles while the host prepares the next step"
            return _Words(host_read.RULE, message, cure, "the value is computed here", detail=detail)
        case "loader":
            message = f"the data loader runs jax ops eagerly for each {form}"
            cure = "prepare the batch with NumPy and send it once, or move the work into the jitted step"
            detail = "each op is dispatched alone, and queues on the device with the steps"
            return _Words(eager_work.RULE, message, cure, "the batch is used here", "and here", detail)
        case "callback":
            when = "iteration of a compiled loop" if form == "loop" else "call of compiled code"
            cure = "return the value and use it outside, or put the call under lax.cond or a debug flag that is off"
            return _Words(host_callback.RULE, f"{subject} goes to the host on every {when}", cure, "compiled from here")


def _short_batch(fault: Fault) -> _Words:
    message = f"the last batch may be short, and then the shape of {fault.subject} changes and it compiles again"
    if fault.sizes:
        rows, batch = fault.sizes
        message = (
            f"{rows:,} rows do not divide into batches of {batch:,}, "
            f"so the shape of {fault.subject} changes and it compiles again"
        )
    cure = "pad the last batch to the full size and mask the padding, or drop it"
    return _Words(varying_shape.RULE, message, cure, "the batches are cut here", detail="one more compile")
