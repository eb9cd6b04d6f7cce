from collections.abc import Iterator

from tpulint.cost.vector_stalls import threefry_masks
from tpulint.cost.waste import by_line, total
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.rules.step_share import Wording, is_notable, line_finding, with_lines


def check(subject: Subject) -> Iterator[Finding]:
    """One generator draws all the masks, so they are one finding."""
    estimate, skip, least_share = subject.estimate, subject.silenced(RULE.code), subject.thresholds.step_share
    if not estimate or not estimate.matmuls:
        return
    masks = [mask for mask in threefry_masks(estimate) if mask.seconds > 0 and not skip(mask.op)]
    if masks and is_notable(whole := total(masks, estimate), subject, least_share):
        shape = ",".join(map(str, whole.worst.op.outputs[0].shape))
        wording = Wording(
            "drawing a mask with threefry, on the vector unit, holds up the matmuls",
            'use the hardware\'s generator: jax.random.key(seed, impl="rbg"), or set jax_default_prng_impl to rbg',
            f"draws bool[{shape}]",
        )
        finding = line_finding(RULE, subject, whole, wording, least_share)
        yield with_lines(finding, subject, by_line(masks, estimate, skip))


RULE = Rule("TPU308", "threefry-mask", "A dropout mask from the default generator holds up a matmul", check)
