import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.diagnostics.impact import Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.ir.primitives import primitive_of
from tpulint.ir.program import Op, Program
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.compiler_refusals import overruled

_ON_HOST = "compute it on the host, with NumPy or SciPy outside `jit` or through `jax.pure_callback`"
_ADVICE = {
    "eig": f"use `eigh` if the matrix is symmetric or Hermitian; otherwise {_ON_HOST}",
    "geqp3": f"leave out `pivoting=True`, or {_ON_HOST}",
    "schur": f"for a function of a symmetric matrix, such as `sqrtm`, use `eigh`; otherwise {_ON_HOST}",
    "svd": "leave `algorithm` at its default",
    "eigh": "leave `implementation` at its default",
}
_NATIVE = {"c128": "complex64", "i64": "int32", "u64": "uint32"}


_REFUSED_ALGORITHMS = re.compile(r"ANY_F8_.*|F16_.*|TF32_.*|BF16_BF16_(BF16|F32_X9)|F32_F32_F32|F64_F64_F64")
_FOREIGN_KERNEL = re.compile(r"(cu|hip)(_|da|dnn|blas|solver|sparse)|lapack_|triton_|__gpu\$")


class RefusedOp(NamedTuple):
    op: Op
    kind: Literal["lowering", "dtype", "algorithm", "kernel"]
    what: str
    """JAX's words, or the name of the dtype, the algorithm or the kernel."""


def refusals(program: Program) -> Iterator[RefusedOp]:
    """A branch that never runs must compile too."""
    return filter(None, map(_refusal, every_op(program.body)))


def _refusal(op: Op) -> RefusedOp | None:
    if op.params.get("on_host"):
        return None
    if "refusal" in op.params:
        return RefusedOp(op, "lowering", op.params["refusal"])
    if op.inputs and op.inputs[0].dtype in primitive_of(op).refuses:
        return RefusedOp(op, "dtype", op.inputs[0].dtype)
    if op.primitive == "dot_general" and (op.inputs[0].dtype, op.outputs[0].dtype) == ("c64", "f32"):
        return RefusedOp(op, "dtype", "c64 with a real result")
    if op.primitive == "dot_general" and _REFUSED_ALGORITHMS.fullmatch(
        algorithm := op.params.get("precision", ("",))[0]
    ):
        return RefusedOp(op, "algorithm", algorithm)
    if op.primitive == "ffi_call" and _FOREIGN_KERNEL.match(op.params["target"]):
        return RefusedOp(op, "kernel", op.params["target"])
    return None


def check(subject: Subject) -> list[Problem]:
    remedy = "use another dtype or op here, or compute it on the host with `jax.pure_callback`"
    return overruled(_foreseen(subject), subject, RULE.code, "unsupported", remedy)


def _foreseen(subject: Subject) -> Iterator[Problem]:
    for first, *repeats in subject.by_line(RULE.code, refusals(subject.program), lambda refusal: refusal.op):
        op, (message, advice) = first.op, _explained(first)
        said = f"JAX's TPU lowering says: {first.what}" if first.kind == "lowering" else "the TPU compiler refuses it"
        yield Problem(
            frame_of(op),
            message,
            advice,
            Refusal(),
            occurrences=1 + len(repeats),
            label=f"{op.primitive} of {op.inputs[0]}" if op.inputs else op.primitive,
            detail=f"the call will not compile; {said}",
            cost={"primitive": op.primitive, "refused_by": "jax" if first.kind == "lowering" else "compiler"},
            related=[(frame, "called from here") for frame in op.frames[1:2]],
            holds_at_any_size=True,
        )


def _explained(refusal: RefusedOp) -> tuple[str, str]:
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
