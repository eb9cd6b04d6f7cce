import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tpulint.base.units import memory, percent
from tpulint.compiler.compilation import Compilation
from tpulint.cost.memory.liveness import LiveArray, MemoryUse
from tpulint.cost.memory.optimizer import optimizer_bytes
from tpulint.diagnostics.impact import Refusal
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.primitives import is_backward
from tpulint.ir.program import Frame
from tpulint.rules.base import Rule, Run, Subject
from tpulint.rules.compiler_refusals import overruled
from tpulint.rules.frameworks import REMAT, framework_of
from tpulint.rules.memory.fit import NEARLY_FULL, Fit, fit_of, guess_behind
from tpulint.rules.memory.state import undonated_state

_LEAST_HELP = 0.01
"""Of the peak, for donation to be worth advising."""
_MORE_VMEM = "make this op smaller, or raise `--xla_tpu_scoped_vmem_limit_kib` in LIBTPU_INIT_ARGS"
_MOST_PLACES = 4
_MOST_LISTED = 10


def check(subject: Subject) -> Iterator[Problem]:
    yield from overruled((), subject, RULE.code, "vmem", _MORE_VMEM)
    fit, limit = fit_of(subject), subject.chip.usable_hbm_bytes
    if fit.verdict == "fits":
        return
    if subject.compiled and subject.compiled.peak_bytes is not None:
        yield from _from_compiler(subject, subject.compiled, subject.compiled.peak_bytes)
    elif fit.timeline.memory.peak_bytes + optimizer_bytes(subject.program, subject.chip) >= NEARLY_FULL * limit:
        yield _from_estimate(subject, fit)


def check_run(run: Run) -> Iterator[Problem]:
    if (held := run.tally.on_one_device) and run.chip and held.bytes > (limit := run.chip.usable_hbm_bytes):
        yield Problem(
            held.frame,
            f"{memory(held.bytes)} of arrays that are made with no sharding are on one device at once, "
            f"which does not fit in the {memory(limit)} of a {run.chip.name}",
            "make them under jax.jit(..., out_shardings=...), so that each device makes only its share"
            if run.chip.devices > 1
            else "keep them on the host as NumPy arrays until they are needed",
            # With real data, the script may have taken another path or placed them itself.
            Refusal(False, math.ceil(held.bytes - limit)),
            cost={"peak_bytes": held.bytes, "hbm_bytes": int(limit), "largest": []},
        )


def _from_estimate(subject: Subject, fit: Fit) -> Problem:
    use, limit = fit.timeline.memory, subject.chip.usable_hbm_bytes
    peak, moments = use.peak_bytes, optimizer_bytes(subject.program, subject.chip)
    if moments and peak <= limit:
        return _with_optimizer(subject, use, peak, "an estimated")
    message, guess = _tight(subject, f"an estimated peak of {memory(peak)}", peak), ""
    if fit.verdict == "does not fit":
        guess = guess_behind(subject, fit)
        message = f"an estimated peak of {memory(peak)} does not fit in {_hbm(subject)}" + f", if {guess}" * bool(guess)
    elif peak > limit:
        message += ", so it fits only if the compiler's own rematerialisation saves enough"
    is_certain = fit.verdict == "does not fit" and not guess
    impact = Refusal(is_certain, math.ceil(peak + moments - limit)) if peak > limit else None
    state = undonated_state(subject.timeline)
    saved = peak - state.if_donated.memory.peak_bytes if state else 0
    problem = _problem(subject, use, peak, impact, message, can_donate=saved > _LEAST_HELP * peak)
    is_apart = guess and not subject.program.sharding and subject.trace.origin == "discovered"
    return replace(problem, caveat="a jit around it may shard it") if is_apart else problem


def _hbm(subject: Subject) -> str:
    return f"the {memory(subject.chip.usable_hbm_bytes)} of a {subject.chip.name}"


def _tight(subject: Subject, what: str, size: int) -> str:
    share = size / subject.chip.usable_hbm_bytes
    return f"memory is tight: {what} {'is over' if share > 1 else f'takes {percent(share)} of'} {_hbm(subject)}"


def _from_compiler(subject: Subject, compiled: Compilation, peak: int) -> Iterator[Problem]:
    """The compiler does not say which arrays make up its peak, so those are still the estimate's."""
    timeline, limit = compiled.timeline, subject.chip.usable_hbm_bytes
    moments = optimizer_bytes(subject.program, subject.chip)
    if not compiled.refusal and moments:
        yield replace(_with_optimizer(subject, timeline.memory, peak, "the compiler's"), basis="compiler")
        return
    state = undonated_state(timeline)
    impact = Refusal(excess_bytes=max(1, math.ceil(peak + moments - limit))) if compiled.refusal else None
    what = f"the compiler's peak of {memory(peak)}"
    message = f"{what} does not fit in {_hbm(subject)}" if compiled.refusal else _tight(subject, what, peak)
    saved = timeline.memory.peak_bytes - state.if_donated.memory.peak_bytes if state else 0
    if impact and not timeline.program.jitted and saved and peak - saved <= limit:
        impact, message = replace(impact, is_certain=False), f"{message}, unless whoever jits this donates its state"
    elif impact and (guess := guess_behind(subject, Fit("does not fit", timeline))):
        impact, message = replace(impact, is_certain=False), f"{message}, if {guess}"
    problem = _problem(subject, timeline.memory, peak, impact, message, can_donate=saved > _LEAST_HELP * peak)
    cost = {**problem.cost, "estimated_peak_bytes": timeline.memory.peak_bytes}
    yield replace(problem, basis="compiler", detail=f"estimated {problem.detail}", cost=cost)


def _with_optimizer(subject: Subject, use: MemoryUse, peak: int, whose: str) -> Problem:
    """For a step that fits as `--train` made it. It is never certain, since the real optimizer may keep less."""
    moments, limit = optimizer_bytes(subject.program, subject.chip), subject.chip.usable_hbm_bytes
    excess = math.ceil(peak + moments - limit)
    what = f"{whose} peak of {memory(peak)}, with {memory(moments)} more for an optimizer such as Adam,"
    message = f"{what} does not fit in {_hbm(subject)}" if excess > 0 else _tight(subject, what, peak + moments)
    problem = _problem(subject, use, peak, Refusal(False, excess) if excess > 0 else None, message, can_donate=False)
    remedy = f"{problem.remedy}; shard the optimizer's state or keep less of it; --command checks the real step"
    return replace(problem, remedy=remedy, cost={**problem.cost, "optimizer_bytes": moments})


def _problem(
    subject: Subject, use: MemoryUse, peak: int, impact: Refusal | None, message: str, *, can_donate: bool
) -> Problem:
    (frame, largest), *others = _places(use)[:_MOST_PLACES]
    return Problem(
        frame,
        message,
        _advice(use, can_donate=can_donate, subject=subject),
        impact,
        label=_in_words(largest),
        detail=f"at the peak: {use.roles_in_words()}",
        cost={
            "peak_bytes": peak,
            "hbm_bytes": int(subject.chip.usable_hbm_bytes),
            "largest": [{"array": str(a.tensor), "bytes": a.bytes, "role": a.role} for a in use.at_peak[:_MOST_LISTED]],
        },
        related=[(place, _in_words(arrays)) for place, arrays in others],
    )


def _places(use: MemoryUse) -> list[tuple[Frame | None, list[LiveArray]]]:
    """The arrays by the line that makes them, fullest first. Arguments have no line."""
    lines: dict[object, list[LiveArray]] = defaultdict(list)
    for array in use.at_peak:
        lines[line_of(array.op)].append(array)
    sizes = {key: sum(array.bytes for array in arrays) for key, arrays in lines.items()}
    ranked = sorted(lines, key=lambda key: -sizes[key])
    return [(frame_of(lines[key][0].op), lines[key]) for key in ranked if sizes[key] >= sizes[ranked[0]] / 100]


def _in_words(arrays: list[LiveArray]) -> str:
    first, size = arrays[0], memory(sum(array.bytes for array in arrays))
    return f"{size}: {first.name + ' ' if first.name else ''}{first.tensor}" + (
        f" and {len(arrays) - 1:,} more" if len(arrays) > 1 else ""
    )


def _advice(use: MemoryUse, *, can_donate: bool, subject: Subject) -> str:
    framework = framework_of(subject.program, subject.sources)
    share = use.by_role().get("temporary", 0) / use.peak_bytes
    if framework == "keras" and share > 0.5:
        advice = (
            "lower batch_size (the optimizer's gradient_accumulation_steps makes up for it), use the mixed_bfloat16 "
            "policy, build layers in a keras.RematScope, or split the step with keras.distribution"
        )
    elif framework == "keras":
        advice = f"variables and data are {percent(1 - share)} of it: shard them with keras.distribution.ModelParallel"
    elif share > 0.5:
        advice = f"lower the batch or accumulate gradients, wrap layers in {REMAT[framework]}, or shard the step"
    else:
        # Weights that are trained in 16 bits lose their updates.
        trains = any(is_backward(op) for op, _ in subject.timeline.ops())
        otherwise = "keep the optimizer's state in `pinned_host` memory" if trains else "store them in a narrower dtype"
        advice = f"arguments and results are {percent(1 - share)} of it: shard them, or {otherwise}"
    return f"donate the state that the step replaces; {advice}" if can_donate else advice


RULE = Rule(
    "TPU501", "out-of-memory", "The step does not fit in HBM", check, check_run=check_run, thresholds=("memory-margin",)
)
