"""One target as the compiler made it, read against its estimate."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tpulint.compiler import per_device
from tpulint.compiler.copies import kept_copies
from tpulint.compiler.hlo import Module, UnknownForm
from tpulint.compiler.origins import Origins
from tpulint.compiler.padding import padded_arrays
from tpulint.compiler.per_device import Collective, DeviceMatmul
from tpulint.compiler.refusals import Refusal, gist, refusal_in
from tpulint.cost.copies import Copies, foreseen_copies
from tpulint.cost.stored_arrays import StoredArray
from tpulint.cost.timeline import Timeline
from tpulint.protocol.compiling import Abandoned, Executable, Outcome, Rejection

_NO_COPIES = Copies((), 0.0)


@dataclass
class Compilation:
    """It has an `executable`, a `refusal` or a `failure`, and only one."""

    outcome: Outcome
    timeline: Timeline
    executable: Executable | None = None
    refusal: Refusal | None = None
    failure: Abandoned | None = None
    copies: Copies = _NO_COPIES
    estimated_copies: Copies = _NO_COPIES
    padded: list[StoredArray] = field(default_factory=list)
    collectives: Counter[Collective] = field(default_factory=Counter)
    matmuls: Counter[DeviceMatmul] = field(default_factory=Counter)
    traffic_bytes: int | None = None

    @property
    def status(self) -> Literal["compiled", "refused", "failed"]:
        return "compiled" if self.executable else "refused" if self.refusal else "failed"

    @property
    def peak_bytes(self) -> int | None:
        if self.refusal and self.refusal.kind == "hbm":
            return self.refusal.needed_bytes
        return self.executable.peak_bytes if self.executable else None


def read_outcome(outcome: Outcome, timeline: Timeline) -> Compilation:
    result = outcome.result
    if isinstance(result, Abandoned):
        return Compilation(outcome, timeline, failure=result)
    if isinstance(result, Rejection):
        if refusal := refusal_in(result, timeline.program):
            return Compilation(outcome, timeline, refusal=refusal)
        advice = "a real TPU may stop there too, unless the call needs something that your job sets up at run time"
        return Compilation(outcome, timeline, failure=Abandoned(f"compiling stopped: {gist(result.text)}", advice))
    try:
        module = Module(result.text)
    except UnknownForm as error:
        reason = f"the output of libtpu {outcome.libtpu} is in a form that tpulint does not know: {error}"
        return Compilation(outcome, timeline, failure=Abandoned(reason, "upgrade tpulint, or use an older jax[tpu]"))
    origins, foreseen = Origins(timeline.program), foreseen_copies(timeline)
    is_straight = not any(kernel.opcode in ("while", "conditional") for kernel, _ in module.kernels)
    return Compilation(
        outcome,
        timeline,
        result,
        copies=Copies(list(kept_copies(module, origins, foreseen.wastes, timeline.chip)), foreseen.other_seconds),
        estimated_copies=foreseen,
        padded=list(padded_arrays(module, origins)),
        collectives=per_device.collectives(module, origins),
        matmuls=per_device.matmuls(module, origins),
        traffic_bytes=result.accessed_bytes if is_straight else None,
    )
