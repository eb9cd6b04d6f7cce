from collections.abc import Iterator

from tpulint.cost.buckets import Buckets, compile_count, propose_buckets, share_out
from tpulint.findings import Finding
from tpulint.rules.base import Rule, Subject
from tpulint.units import percent, plural


def check(subject: Subject) -> Iterator[Finding]:
    varying = [dimension for dimension in subject.trace.varying if len(dimension.sizes) > 1]
    if not varying:
        return
    compiles, most = compile_count(dimension.sizes for dimension in varying), subject.thresholds.compiles
    allowed = share_out(min(int(most), compiles - 1), len(varying))
    plans = {dimension: propose_buckets(dimension.sizes, allowed) for dimension in varying}
    ranges = " and ".join(f"from {dimension.low} to {dimension.high}" for dimension in varying)
    sizes = "a dimension varies" if len(varying) == 1 else f"{len(varying)} dimensions vary"
    cheap = f"; cheap, at no more than {most:g}" if compiles <= most else ""
    advice = [
        f"pad {dimension} up to " + ", or to ".join(map(_in_words, options)) for dimension, options in plans.items()
    ]
    yield RULE.finding(
        subject,
        None,
        "note" if cheap else "warning",
        f"{sizes} {ranges}, which causes up to {compiles} compiles{cheap}",
        "; ".join(advice),
        label=subject.trace.call or "",
        detail="jit compiles once for each shape that it meets; the other figures are for the largest",
        cost={
            "compiles": compiles,
            "bucketed_compiles": compile_count(options[0].sizes for options in plans.values()),
            "dimensions": [
                {"low": dimension.low, "high": dimension.high, "buckets": list(best.sizes), "padding": best.padding}
                for dimension, (best, *_) in plans.items()
            ],
        },
        # A compile takes seconds, which outweighs any waste within one step.
        seconds=float(compiles),
    )


def _in_words(plan: Buckets) -> str:
    return f"{list(plan.sizes)} ({plural(len(plan.sizes), 'compile')}, {percent(plan.padding)} padding)"


RULE = Rule("TPU202", "varying-shape", "A dimension changes from call to call, and each size compiles again", check)
