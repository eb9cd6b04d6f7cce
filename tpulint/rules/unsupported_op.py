from collections.abc import Iterator

from tpulint.cost.sites import frame_of
from tpulint.cost.support import Refusal, refusals
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject

_ON_HOST = "compute it on the host, with NumPy or SciPy outside `jit` or through `jax.pure_callback`"
_ADVICE = {
    "eig": f"use `eigh` if the matrix is symmetric or Hermitian; otherwise {_ON_HOST}",
    "geqp3": f"leave out `pivoting=True`, or {_ON_HOST}",
    "schur": f"for a function of a symmetric matrix, such as `sqrtm`, use `eigh`; otherwise {_ON_HOST}",
    "svd": "leave `algorithm` at its default",
    "eigh": "leave `implementation` at its default",
}
_NATIVE = {"c128": "complex64", "i64": "int32", "u64": "uint32"}


def check(subject: Subject) -> Iterator[Finding]:
    if not subject.trace.program:
        return
    for first, *repeats in subject.by_line(RULE.code, refusals(subject.trace.program), lambda refusal: refusal.op):
        op, (message, advice) = first.op, _explained(first)
        said = f"JAX's TPU lowering says: {first.what}" if first.kind == "lowering" else "the TPU compiler refuses it"
        yield RULE.finding(
            subject,
            frame_of(op),
            "error",
            message,
            advice,
            occurrences=1 + len(repeats),
            label=f"{op.primitive} of {op.inputs[0]}" if op.inputs else op.primitive,
            detail=f"the call will not compile; {said}",
            cost={"primitive": op.primitive, "refused_by": "jax" if first.kind == "lowering" else "compiler"},
            related=tuple(subject.related(frame, "called from here") for frame in op.frames[1:2]),
        )


def _explained(refusal: Refusal) -> tuple[str, str]:
    name, what = refusal.op.primitive, refusal.what
    match refusal.kind:
        case "dtype":
            is_complex = what.startswith("c") and name != "fft"
            advice = f"cast its operands to {_NATIVE.get(what, 'float32')}"
            return f"a TPU has no `{name}` for {what}", "apply it to real arrays" if is_complex else advice
        case "algorithm":
            advice = "use `BF16_BF16_F32`, or its `_X3` or `_X6` form for more precision"
            return f"a TPU has no dot algorithm {what}", advice
        case "kernel":
            advice = "give the TPU a version in JAX or Pallas, chosen with `jax.lax.platform_dependent`"
            return f"`{what}` is a kernel for another platform", advice
    manner = "" if "not found" in what else " with these options"
    return f"`{name}`{manner} has no TPU implementation", _ADVICE.get(name, _ON_HOST)


RULE = Rule("TPU401", "unsupported-op", "An op or a dtype that a TPU refuses", check)
