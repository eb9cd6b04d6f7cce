from collections.abc import Iterator

from tpulint.diagnostics.impact import Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.ir.pallas import REFUSAL, KernelRefusal, kernel_of
from tpulint.ir.program import Op
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject
from tpulint.rules.pallas.refused_block import refused_blocks

_NOT_PARTITIONED = "cannot be automatically partitioned"


def check(subject: Subject) -> Iterator[Problem]:
    """With `--compile`, the compiler's own refusal is a TPU801."""
    if subject.compiled and (subject.compiled.executable or subject.compiled.refusal):
        return
    calls = (
        op for op in every_op(subject.program.body) if REFUSAL in op.params and not _has_refused_block(op, subject)
    )
    at_own_line = ((call._replace(frames=call.params[REFUSAL].frames), call) for call in calls)
    for (inner, call), *repeats in subject.by_line(RULE.code, at_own_line, lambda each: each[0]):
        refusal: KernelRefusal = call.params[REFUSAL]
        message, remedy = _explained(refusal)
        callers = (frame for frame in call.frames[:2] if frame[:2] != inner.frames[0][:2])
        yield Problem(
            frame_of(inner),
            message,
            remedy,
            Refusal(),
            occurrences=1 + len(repeats),
            label=f"in the kernel {kernel.name}" if (kernel := kernel_of(call)) else "",
            detail=f"the call will not compile; JAX's TPU lowering says: {refusal.words}",
            cost={"reason": refusal.primitive or "kernel", "jax_says": refusal.words},
            related=[(frame, "called from here") for frame in callers],
            holds_at_any_size=_NOT_PARTITIONED in refusal.words or "Unimplemented primitive" in refusal.words,
        )


def _has_refused_block(call: Op, subject: Subject) -> bool:
    """TPU801 can say which block would do."""
    kernel = kernel_of(call)
    return bool(kernel and any(refused_blocks(call, kernel, subject.chip)))


def _explained(refusal: KernelRefusal) -> tuple[str, str]:
    if _NOT_PARTITIONED in refusal.words:
        message = "XLA cannot split a Pallas kernel among the devices of a mesh"
        return message, "call it inside `jax.shard_map`, over all the mesh's axes"
    if refusal.primitive:
        remedy = "write it with other ops, or do it outside the kernel"
        return f"a TPU kernel cannot have this `{refusal.primitive}`", remedy
    return "JAX refuses to lower this kernel for a TPU", "change its dtypes, block specs or options as the message asks"


RULE = Rule("TPU804", "refused-kernel", "JAX's TPU lowering refuses a Pallas kernel", check)
