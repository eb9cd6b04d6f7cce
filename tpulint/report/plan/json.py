"""The JSON plan. `docs/plan.md` describes its fields."""

import json
import math
from typing import Any

from tpulint.commands.plan.grid import TPU, Value
from tpulint.commands.plan.result import Candidate, Plan
from tpulint.report.plan import wording

JSON_VERSION = 1


def as_text(plan: Plan) -> str:
    aim, best, closest = plan.aim, plan.best, plan.closest
    limits = {
        "least_batch": aim.least_batch or None,
        "most_batch": aim.most_batch,
        "most_seconds": aim.most_seconds,
        "most_chips": aim.most_chips,
        "headroom": aim.headroom,
    }
    data = {
        "version": JSON_VERSION,
        "target": plan.template.title,
        "goal": aim.goal,
        "unit": plan.unit,
        "limits": {name: None if limit == math.inf else limit for name, limit in limits.items()},
        "traces": plan.traces,
        "cached": plan.cached,
        "interrupted": plan.is_interrupted,
        "out_of_traces": plan.ran_out,
        "best": best and _candidate(plan, best),
        "use": best and plan.template.spelt(best.values),
        "closest": closest and _candidate(plan, closest),
        "notes": [f"{heading}: {item}" for heading, items in wording.doubts(plan) for item in items],
        "candidates": [_candidate(plan, candidate) for candidate in plan.candidates],
    }
    return json.dumps(data, indent=2) + "\n"


def _plain(value: Value) -> object:
    try:
        json.dumps(value.literal, allow_nan=False)
    except (TypeError, ValueError):
        return value.text
    return value.literal


def _candidate(plan: Plan, candidate: Candidate) -> dict[str, Any]:
    sample, priced = candidate.sample, candidate.priced
    summary = priced and priced.summary
    tokens_per_second = summary.tokens / sample.seconds if summary and summary.tokens and sample else None
    return {
        "values": {name: _plain(value) for name, value in candidate.values.items() if name != TPU or plan.varies_slice},
        "tpu": candidate.values[TPU].text,
        "status": candidate.status,
        "traced": candidate.status in ("traced", "rejected", "failed"),
        "fits": candidate.fits,
        "fit": summary and summary.fit,
        "over": list(candidate.overruns),
        "tie": plan.is_tie(candidate),
        "reason": wording.reason(plan, candidate),
        "seconds": priced.seconds if priced else sample and sample.seconds,
        "seconds_range": summary and summary.seconds_range,
        "peak_bytes": summary.peak_bytes if summary else sample and round(sample.needed_bytes),
        "hbm_bytes": sample and int(sample.hbm_bytes),
        "memory": priced and priced.memory,
        "host_bytes": summary and summary.host_bytes,
        "chips": sample and sample.chips,
        "examples": sample and sample.examples,
        "tokens": summary and summary.tokens,
        "examples_per_second": candidate.examples_per_second,
        "tokens_per_second": candidate.rate if plan.unit == "tokens" else tokens_per_second,
        "mfu": summary and summary.mfu,
        "bound": summary and summary.bound,
        "bound_reason": priced and priced.bound_reason,
        "dollars_per_hour": sample and sample.dollars_per_hour,
        "dollars_per_million_examples": candidate.dollars_for(1e6, candidate.examples_per_second),
        "days": plan.days(candidate),
        "dollars": plan.dollars(candidate),
    }
