from collections.abc import Iterator

from tpulint.base.units import memory
from tpulint.diagnostics.impact import Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of
from tpulint.rules.base import Rule, Subject
from tpulint.rules.compiler_refusals import overruled
from tpulint.rules.pallas.buffers import Buffer, Need, memory_needs
from tpulint.rules.pallas.kernel_places import related_lines

_MOST_NAMED = 4
_PADDED_FROM = 1.5


def check(subject: Subject) -> list[Problem]:
    remedy = "use smaller blocks, or raise `vmem_limit_bytes` in `pltpu.CompilerParams`"
    return overruled(_foreseen(subject), subject, RULE.code, "kernel vmem", remedy)


def _foreseen(subject: Subject) -> Iterator[Problem]:
    over = (need for need in memory_needs(subject.timeline) if need.likely_bytes > need.limit)
    for needs in subject.by_line(RULE.code, over, lambda need: need.call):
        need = max(needs, key=lambda need: (need.certain_bytes > need.limit, need.likely_bytes / need.limit))
        message, detail = _explained(need, subject.chip.name)
        named = need.buffers[:_MOST_NAMED]
        others = len(need.buffers) - len(named)
        yield Problem(
            frame_of(need.call),
            message,
            _advice(need),
            Refusal(is_certain=need.certain_bytes > need.limit),
            occurrences=len(needs),
            label=f"{need.kernel.name} needs {memory(need.buffer_bytes)} for its buffers",
            detail=f"{detail}. Its buffers: {'; '.join(map(_in_words, named))}" + f"; and {others} more" * (others > 0),
            cost={
                "reason": need.space,
                "buffer_bytes": need.buffer_bytes,
                "likely_bytes": need.likely_bytes,
                "limit_bytes": need.limit,
                "buffers": {buffer.name: buffer.bytes for buffer in need.buffers},
            },
            related=related_lines(need.call, ((b.written_at, f"{b.name}: {memory(b.bytes)}") for b in named)),
        )


def _explained(need: Need, chip: str) -> tuple[str, str]:
    limit = f"{chip} allows a kernel {memory(need.limit)} by default"
    if need.limit == need.capacity:
        limit = f"a {chip} core has {memory(need.limit)}"
    elif need.kernel.vmem_limit:
        limit = f"its `vmem_limit_bytes` is {memory(need.limit)}"
    elif need.kernel.flag_limit:
        limit = f"`xla_tpu_scoped_vmem_limit_kib` allows a kernel {memory(need.limit)}"
    message = f"the kernel's buffers take {memory(need.buffer_bytes)} of {need.space.upper()}, and {limit}"
    if need.certain_bytes > need.limit:
        return message, f"the call will not compile, being {memory(need.buffer_bytes - need.limit)} over"
    if need.buffer_bytes > need.limit or not need.held:
        return message, "the call compiles only while XLA finds room to keep whole operands in VMEM"
    message = f"the kernel needs about {memory(need.likely_bytes)} of VMEM, and {limit}"
    return message, f"the call is unlikely to compile: it must hold {need.held.tensor}, {need.held.name}"


def _in_words(buffer: Buffer) -> str:
    padded = f" padded {buffer.growth:.3g}x" * (buffer.growth >= _PADDED_FROM)
    return (
        f"{buffer.name}, {f'{buffer.copies} x ' * (buffer.copies > 1)}{buffer.tensor}{padded}, {memory(buffer.bytes)}"
    )


def _advice(need: Need) -> str:
    if need.space == "smem":
        return "flatten tables, whose last axis pads to 128, and move large operands to VMEM"
    advice = "use smaller blocks"
    if need.buffers and any(need.buffers[0].name == scratch.name for scratch in need.kernel.scratch):
        advice = f"make {need.buffers[0].name} smaller"
    elif not need.kernel.grid:
        advice = "cut the operands into blocks with a grid and `BlockSpec`s"
    if need.likely_bytes < need.capacity:
        advice += f", or raise `vmem_limit_bytes` in `pltpu.CompilerParams`, up to the core's {memory(need.capacity)}"
    return advice


RULE = Rule("TPU802", "vmem-overflow", "A Pallas kernel's buffers do not fit in VMEM", check)
