"""The JSON profile. `docs/profile.md` describes its fields."""

import json
from typing import Any

from tpulint.commands.profile import ChipProfile, Profile
from tpulint.cost.breakdown import Cost, Line
from tpulint.diagnostics.report import Report
from tpulint.report.json import as_data


def as_text(profile: Profile) -> str:
    outcomes = [outcome for target in profile.targets for outcome in target.outcomes]
    summaries = tuple(outcome.summary for outcome in outcomes)
    data = as_data(Report(profile.chips[0].name, summaries, (), profile.problems, profile.remarks))
    # No rule ran, and an empty list would say that they found nothing.
    del data["findings"]
    for target, outcome in zip(data["targets"], outcomes):
        target |= _rows(outcome, profile) if isinstance(outcome, ChipProfile) else dict.fromkeys(_ROW_FIELDS)
    return json.dumps(data | {"chips": [chip.name for chip in profile.chips], "basis": "estimate"}, indent=2) + "\n"


_ROW_FIELDS = ("bound_reason", "limits", "lines", "modules", "kernels", "peak_at", "peak_arrays")


def _rows(step: ChipProfile, profile: Profile) -> dict[str, Any]:
    breakdown = step.breakdown

    def place(line: Line | None) -> dict[str, Any]:
        span = profile.span(line) if line else None
        return {key: getattr(span, key, None) for key in ("path", "line", "cell")}

    def figures(cost: Cost) -> dict[str, Any]:
        return {
            "seconds": cost.seconds,
            "share": cost.seconds / (breakdown.total.seconds or 1),
            "backward_seconds": cost.backward_seconds,
            "bound": cost.bound,
            "limit": cost.limit,
            "mxu_use": cost.mxu_use,
            "padding": cost.padding,
            "matmul_flops": cost.flops,
            "padded_matmul_flops": cost.padded_flops,
            "traffic_bytes": cost.traffic_bytes,
        }

    return {
        "bound_reason": step.bottleneck.reason,
        "limits": dict(step.bottleneck.shares),
        "lines": [place(line) | figures(cost) for line, cost in breakdown.lines.items()],
        "modules": [{"module": "/".join(path)} | figures(cost) for path, cost in breakdown.modules.items()],
        "kernels": [
            {"operation": name.operation, "runs": cost.kernels} | place(name.line) | figures(cost)
            for name, cost in breakdown.kernels.items()
        ],
        "peak_at": place(breakdown.line_of(step.timeline.memory.peak_op)),
        "peak_arrays": [
            {"array": held.array, "role": held.role, "name": held.name or None}
            | place(held.line)
            | {"count": held.copies, "bytes": held.bytes, "data_bytes": held.data_bytes}
            for held in breakdown.at_peak
        ],
    }
