"""Set TPU401 against the recorded sweep: print each disagreement, then the counts. It needs no libtpu."""

import json
import warnings
from collections import Counter
from pathlib import Path

import jax
from sweep_cases import CASES, SHAPE

import tpulint

ROWS = [json.loads(line) for line in (Path(__file__).parent / "recorded/refusals.jsonl").read_text().splitlines()]


def is_reported(row):
    """None for a call that this jax does not trace."""
    if row["case"] not in CASES:
        return None
    with jax.enable_x64(), warnings.catch_warnings(action="ignore"):
        report = tpulint.lint(CASES[row["case"]][0], jax.ShapeDtypeStruct(SHAPE, row["dtype"]), select=["TPU401"])
    return None if report.incomplete else any(finding.code == "TPU401" for finding in report.findings)


if __name__ == "__main__":
    counts = Counter()
    for row in ROWS:
        outcome, reported = row["result"].partition(":")[0], is_reported(row)
        counts[outcome, {True: "reported", False: "quiet", None: "not traced"}[reported]] += 1
        if reported == (outcome != "refused"):
            print(row["case"], row["dtype"], row["result"])
    for (outcome, answer), count in sorted(counts.items()):
        print(f"{outcome}, {answer}: {count}")
