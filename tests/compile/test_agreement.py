"""Holds the copy and padding rules to what was recorded from the compiler. It needs no libtpu."""

import runpy
from collections import Counter


def test_the_compiler_confirms_85_percent_of_the_warnings(checkout):
    tiers = runpy.run_path(str(checkout / "benchmarks" / "tiers.py"))
    counts = Counter(verdict for verdict, _ in tiers["verdicts"](tiers["groups"]()["held-out"][0]))
    warnings = counts["confirmed"] + counts["cheaper"] + counts["refuted"]
    assert counts["confirmed"] >= 0.85 * warnings
    # Rules that said next to nothing would pass the line above.
    assert counts["found"] > 2 * counts["missed"]
