from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.diagnostics.findings import Finding
from tpulint.protocol.observations import WAIT
from tpulint.rules.base import Rule, Run

_ADVICE = "keep it on the device, in a sum or a list, and read it once every N steps"
_FOR_BRANCH = "test it once every N steps, or move the loop into jit with lax.while_loop"


def check_run(run: Run) -> Iterator[Finding]:
    calls = {each.site: each.total for each in run.tally.calls}
    # Once the first read of a step has waited, the others find its results ready.
    for site in dict.fromkeys(reads.producer for reads in run.tally.reads):
        lines = [reads for reads in run.tally.reads if reads.producer == site and reads.stalls > 1]
        if not lines:
            continue
        first, *others = sorted(lines, key=lambda reads: reads.how == WAIT)
        steps = first.stalls + 1
        if first.how == WAIT:
            excuse = "; right for timing, but not for training"
        elif first.after_loop:
            excuse = "; cheap, since each call runs a loop"
        else:
            excuse = "; cheap, at so few steps" if steps < run.thresholds.stalls else ""
        yield RULE.observed(
            run,
            first.frame,
            "note" if excuse else "warning",
            f"the host waits for {site.function} on every step, through {first.how}{excuse}",
            _FOR_BRANCH if first.how == "a branch" else _ADVICE,
            target=site.function,
            occurrences=first.total,
            label=f"{plural(first.total, 'read')} in {plural(calls.get(site, steps), 'step')}",
            detail="the TPU is idle from the end of each step until the host has sent the next",
            related=(
                *(run.related(reads.frame, f"{plural(reads.total, 'read')} here too") for reads in others),
                *(run.related(at, "the step") for at in site.frames[:1] if at[:2] != first.frame[:2]),
            ),
            cost={"reads": first.total, "steps": calls.get(site, steps), "how": first.how},
        )


RULE = Rule("TPU601", "host-read", "The host waits for a device value on every step", check_run=check_run)
