from collections.abc import Iterator

from tpulint.base.units import memory, percent, plural
from tpulint.diagnostics.impact import Saves
from tpulint.diagnostics.problem import Problem
from tpulint.ir.frames import frame_of, line_of
from tpulint.ir.program import Frame, Program
from tpulint.rules.base import Rule, Subject
from tpulint.rules.dtypes.dtype_cost import LISTED_FROM, THRESHOLDS, figures, measures
from tpulint.rules.dtypes.promotion import Promotion, Site, promotions
from tpulint.rules.frameworks import Framework, framework_of
from tpulint.rules.numerics.remedy_check import Spoiled, spoiled_by
from tpulint.source.choices import asks_for_f32

_MOST_OTHERS = 4
_DTYPES = {"bf16": "jnp.bfloat16", "f16": "jnp.float16"}
CAST_WEIGHTS = {
    "equinox": "cast the model inside the loss, with "
    "`jax.tree.map(lambda w: w.astype({dtype}) if eqx.is_inexact_array(w) else w, model)`",
    "haiku": "give its module a policy, as in "
    "`hk.mixed_precision.set_policy(hk.Linear, jmp.get_policy('params=float32,compute={name},output={name}'))`",
}
"""Their layers take no dtype to compute in, and use their weights out of the user's reach."""


def check(subject: Subject) -> Iterator[Problem]:
    timeline, silenced = subject.timeline, subject.silenced(RULE.code)

    def is_meant(site: Site) -> bool:
        frame = frame_of(site.op) if site.reason != "implied" else None
        return silenced(site.op) or bool(frame and asks_for_f32(frame, subject.sources.text(frame.path)))

    for found in promotions(timeline, is_meant):
        saving, site = found.saving, found.sites[0]
        share = max(saving.time_share, saving.traffic_share)
        culprit, advice = _explained(
            site, timeline.program, framework_of(timeline.program, subject.sources, site.op.frames)
        )
        # A Flax norm widens its own statistics.
        needs = [each for each in spoiled_by(subject, saving.after.program) if not _is_in_layer(each, found)]
        if needs:
            kept = " and ".join(dict.fromkeys(each.what for each in needs))
            advice = f"keep {kept} in f32, and for the rest, {advice}"
        reached = ["the residual stream"] if found.in_stream else []
        if found.matmuls:
            reached.append(plural(len(found.matmuls), "matmul"))
        outcome = f"reaches {' and '.join(reached)}" if reached else "is not cast back"
        yield Problem(
            frame_of(site.op),
            f"{culprit} promotes {site.narrow.dtype} to f32, which {outcome}",
            advice,
            Saves(saving.seconds, saving.peak_bytes),
            occurrences=found.occurrences,
            label=f"{site.narrow} becomes f32",
            detail=f"{memory(saving.traffic_bytes)} more HBM traffic, {percent(saving.traffic_share)} of the total",
            cost={
                "matmuls": len(found.matmuls),
                "source": _source(site),
                "dtype": site.narrow.dtype,
                **figures(saving),
            },
            related=[*_related(found), *((frame_of(each.op), f"{each.what}: keep in f32") for each in needs[:1])],
            kernels=saving.relieved(),
            measures=measures(share, timeline, 0 if site.reason == "layer" else LISTED_FROM),
        )


def _is_in_layer(spoiled: Spoiled, found: Promotion) -> bool:
    return spoiled.what == "the variance" and any(line_of(site.op) == line_of(spoiled.op) for site in found.sites)


def _related(found: Promotion) -> list[tuple[Frame | None, str]]:
    site, *others = found.sites
    places = [
        *((maker, "the f32 comes from here") for maker in [site.wide and site.wide.maker] if maker),
        *((other.op, "this promotes too") for other in others[:_MOST_OTHERS]),
        *((op, "the f32 reaches this matmul") for op in found.matmuls[:1]),
    ]
    lines = {line_of(op): (frame_of(op), message) for op, message in places if op.frames}
    return [related for line, related in lines.items() if line != line_of(site.op)]


def _source(site: Site) -> str:
    if site.reason != "implied" or not site.wide:
        return "layer"
    # `jnp.where` broadcasts a scalar itself.
    is_scalar = not site.wide.tensor.shape or (site.wide.maker and site.wide.maker.frames == site.op.frames)
    return "scalar" if is_scalar else "array"


def _explained(site: Site, program: Program, framework: Framework) -> tuple[str, str]:
    """What brings the f32 in, and how to mend it."""
    dtype = _DTYPES[site.narrow.dtype]
    if program.is_keras:
        what = "an f32 scalar" if _source(site) == "scalar" else "an f32 array"
        return what, "cast it to the layer's dtype, with `keras.ops.cast(x, self.compute_dtype)`"
    if site.reason != "implied" or not site.wide:
        statistics = "; its statistics stay in f32" if site.reason == "norm" else ""
        advice = f"give the layer `dtype={dtype}`{statistics}, or `dtype=jnp.float32` if you mean that"
        return f"a Flax {site.reason} with no {site.narrow.dtype} `dtype`", advice
    wide = site.wide.tensor
    if argument := program.arguments.get(wide.id):
        cast = CAST_WEIGHTS.get(framework) if argument.is_weight else None
        advice = (cast or "cast it where it is used, with `.astype({dtype})`").format(dtype=dtype, name=dtype[4:])
        return f"the f32 argument `{argument.name}`", advice
    if _source(site) == "scalar":
        return "an f32 scalar", (
            "a NumPy number such as `np.sqrt(d)` has a dtype of its own, and a Python float has none: "
            f"use `math.sqrt(d)` or `float(...)`, or cast it with `.astype({dtype})`"
        )
    return "an f32 array", f"once that array is computed, cast it or the result with `.astype({dtype})`"


RULE = Rule(
    "TPU403",
    "accidental-f32",
    "Type promotion turns a bf16 model into an f32 one",
    check,
    thresholds=THRESHOLDS,
    fix="safe",
)
