import re
from collections.abc import Iterator

from tpulint.base.units import duration, memory, percent
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.rules.base import Rule, Subject, unless_guessed
from tpulint.rules.memory.state import undonated_state

_NOTE_FROM = 1 / 8
"""Of the threshold."""
_UNNAMED = re.compile(r"argument ?\d+")
"""What the worker calls an argument that goes to `*args`."""


def check(subject: Subject) -> Iterator[Finding]:
    timeline, threshold = subject.timeline, subject.thresholds.donation_mib * 2**20
    if not timeline or timeline.argument_bytes < threshold * _NOTE_FROM:
        return
    state = undonated_state(timeline)
    if not state:
        return
    size = sum(tensor.data_bytes for tensor in state.tensors)
    before, after = timeline.memory.peak_bytes, state.if_donated.memory.peak_bytes
    if size < threshold * _NOTE_FROM or after >= before:
        return
    arguments = timeline.program.arguments
    paths = (arguments[tensor.id].name for tensor in state.tensors if tensor.id in arguments)
    names = list(dict.fromkeys(filter(None, (re.split(r"[.\[]", path)[0] for path in paths))))
    if not timeline.program.jitted:
        excuse = "; a note, since the jit that may donate it is not in sight"
    else:
        excuse = f"; cheap, at under {memory(threshold)}" if size < threshold else ""
    severity: Severity = "note" if excuse else "warning"
    what = ", ".join(f"`{name}`" for name in names) or "state"
    has_names = names and not any(map(_UNNAMED.fullmatch, names))
    option = f"donate_argnames={tuple(names)!r}" if has_names else "donate_argnums"
    copying = timeline.seconds - state.if_donated.seconds
    yield RULE.finding(
        subject,
        None,
        *unless_guessed(
            subject, severity, f"the step replaces {what} but does not donate it, so HBM holds both{excuse}"
        ),
        f"pass {option} to jit, and do not use the old value after the call",
        label=f"{memory(size)} of state",
        detail=f"the estimated peak would fall from {memory(before)} to {memory(after)}, "
        f"by {percent((before - after) / subject.chip.hbm_bytes)} of a {subject.chip.name}'s HBM"
        + (f", and {duration(copying)} of copying would go" if copying > timeline.seconds / 100 else ""),
        cost={"state_bytes": size, "peak_bytes": before, "peak_bytes_if_donated": after, "arguments": names},
        seconds=max(0.0, copying),
    )


RULE = Rule("TPU502", "missing-donation", "State is replaced but not donated, so it is held twice", check)
