"""Lets the compiler overrule the findings of the rules that do not read its answer themselves."""

from dataclasses import replace

from tpulint import rules
from tpulint.base.units import memory
from tpulint.compiler.compilation import Compilation
from tpulint.compiler.refusals import Refusal
from tpulint.diagnostics.findings import Finding
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Subject, unless_guessed

_UNSUPPORTED, _OUT_OF_MEMORY, _REFUSED_KERNEL, _KERNEL_VMEM = "TPU401", "TPU501", "TPU801", "TPU802"
_STARVED, _PADDED_OPERAND = "TPU301", "TPU803"
_REFUSALS = (_UNSUPPORTED, _REFUSED_KERNEL, _KERNEL_VMEM)
_ADVICE = {
    "unsupported": "use another dtype or op here, or compute it on the host with `jax.pure_callback`",
    "kernel": "change the kernel's block shapes, dtypes or ops to suit the TPU",
    "vmem": "use smaller blocks, or raise `vmem_limit_bytes` in `pltpu.CompilerParams`",
}
_MORE_VMEM = "make this op smaller, or raise `--xla_tpu_scoped_vmem_limit_kib` in LIBTPU_INIT_ARGS"


def overruled(findings: list[Finding], subject: Subject, compiled: Compilation) -> list[Finding]:
    if compiled.executable:
        kept = (finding for finding in findings if not _is_refuted(finding, subject, compiled))
        return [replace(each, basis="compiler") if each.code == _PADDED_OPERAND else each for each in kept]
    if compiled.refusal and compiled.refusal.kind != "hbm":
        return _with_refusal(findings, subject, compiled.refusal)
    return findings


def _is_refuted(finding: Finding, subject: Subject, compiled: Compilation) -> bool:
    if finding.code == _PADDED_OPERAND:
        pinning = (array.op.frames[0] for array in compiled.padded if array.pinned and array.op and array.op.frames)
        return finding.span[:2] not in {subject.sources.span(frame)[:2] for frame in pinning}
    if finding.code == _STARVED:
        # Part of the MXU's wait was for copies, which the compiler may not make.
        saved, step = compiled.timeline.seconds - compiled.copies.seconds, compiled.copies.seconds
        return bool(saved > 0 and finding.cost["idle_seconds"] - saved <= subject.thresholds.idle_share * step)
    return finding.code in _REFUSALS


def _with_refusal(findings: list[Finding], subject: Subject, refusal: Refusal) -> list[Finding]:
    """The compiler stops at its first refusal, so the others that were foreseen stand as estimates."""
    told = _finding(subject, refusal)
    foreseen = [finding for finding in findings if finding.code == told.code != _OUT_OF_MEMORY]
    if refusal.op:
        foreseen = [finding for finding in foreseen if told.span[:2] in {span[:2] for span in finding.spans}]
    if not foreseen or (len(foreseen) > 1 and not refusal.op):
        return findings if refusal.op and subject.silenced(told.code)(refusal.op) else [*findings, told]
    first = foreseen[0]
    # The rule knows the cause and the remedy better, but the sizes must be the compiler's.
    message = first.message if first.severity == told.severity and not refusal.needed_bytes else told.message
    cost = {**first.cost, **told.cost}
    confirmed = replace(first, severity=told.severity, message=message, detail=told.detail, cost=cost, basis="compiler")
    return [confirmed if finding is first else finding for finding in findings]


def _finding(subject: Subject, refusal: Refusal) -> Finding:
    op, needed, allowed = refusal.op, refusal.needed_bytes, refusal.allowed_bytes
    code = {"kernel": _REFUSED_KERNEL, "vmem": _KERNEL_VMEM if refusal.in_kernel else _OUT_OF_MEMORY}.get(refusal.kind)
    what = "this Pallas kernel" if refusal.in_kernel else f"`{op.primitive}`" if op else "this call"
    message = f"the compiler for {subject.chip.name} refuses {what}"
    detail = f"the call will not compile; the compiler says: {refusal.words}"
    cost: dict[str, object] = {"compiler_says": refusal.words}
    if needed and allowed:
        message = f"{what} needs {memory(needed)} of {refusal.space}, and may use {memory(allowed)}"
        detail = "the call will not compile"
        cost |= {"needed_bytes": needed, "allowed_bytes": allowed}
    return rules.find_rule(code or _UNSUPPORTED).finding(
        subject,
        frame_of(op),
        *(("error", message) if refusal.kind == "unsupported" else unless_guessed(subject, "error", message)),
        _MORE_VMEM if code == _OUT_OF_MEMORY else _ADVICE[refusal.kind],
        label=", ".join(map(str, op.inputs[:3])) if op else "",
        detail=detail,
        cost=cost,
        basis="compiler",
    )
