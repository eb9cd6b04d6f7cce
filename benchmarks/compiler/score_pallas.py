"""Count tpulint's verdicts on the kernels in recorded/pallas.jsonl, against the compiler's. It needs no libtpu."""

import json
from collections import Counter
from pathlib import Path

from pallas_cases import GROUPS

import tpulint

lines = (Path(__file__).parent / "recorded/pallas.jsonl").read_text().splitlines()
compiled = {(record["case"], record["chip"]): record["outcome"] == "compiled" for record in map(json.loads, lines)}
counts = Counter()
for group, cases in GROUPS.items():
    for name, chip, function, arguments in cases():
        report = tpulint.lint(function, *arguments, tpu=chip, select=["TPU0", "TPU801", "TPU802"])
        verdict = report.findings[0].severity if report.findings else "quiet"
        counts["held out" if group == "held_out" else "fitted", compiled[name, chip], verdict] += 1
for (part, compiles, verdict), count in sorted(counts.items()):
    print(f"{part:9} {'compiles' if compiles else 'fails':9} {verdict:8} {count}")
