"""Print the cost model's errors against times that were measured on TPUs, and draw docs/measured.svg.

usage: python benchmarks/measured.py [--fit]

With --fit, which takes a few minutes, it also fits the constants again and gives the leave-one-out errors.
"""

import os
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
MOST_DEVICES = 512


def print_errors(title, cases, ratios):
    print(f"\n{title:20} {'cases':>5} {'median':>7} {'90%':>5} {'worst':>6}")
    for kind in dict.fromkeys(case.kind for case in cases):
        errors = [abs(ratios[case.name] - 1) for case in cases if case.kind == kind]
        print(f"{kind:20} {len(errors):5} {np.median(errors):7.1%} {np.quantile(errors, 0.9):5.0%} {max(errors):6.0%}")


def print_ranges(cases):
    from tpulint.cost.timing.uncertainty import likely_range

    print("\nInside the likely range")
    for kind in dict.fromkeys(case.kind for case in cases):
        ranges = [(likely_range(c.timeline()), c.seconds - c.dispatch_seconds) for c in cases if c.kind == kind]
        print(f"{kind:20} {sum(low <= seconds <= high for (low, high), seconds in ranges)} of {len(ranges)}")


def main():
    # jax reads this as it starts, so the imports come after.
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={MOST_DEVICES}"
    sys.path.insert(0, str(HERE / "hardware"))
    import fitting
    import plot
    from published_cases import HELD_OUT, LAYER, all_cases

    cases = list(all_cases())
    ratios = {case.name: case.ratio() for case in cases}
    for case in cases:
        if case.kind not in (LAYER, HELD_OUT):
            print(f"  {case.name:32} {case.tpu:10} {ratios[case.name]:.2f} of the measured time")
    print_errors("Error", cases, ratios)
    print_ranges(cases)
    points = [(LAYER if case.kind == HELD_OUT else case.kind, case.seconds, ratios[case.name]) for case in cases]
    (HERE.parent / "docs" / "measured.svg").write_text(plot.svg(points), encoding="utf-8")
    if "--fit" in sys.argv:
        fit = fitting.Fit(cases)
        print(f"\n{'Constant':28} {'in use':>9} {'fitted':>9}")
        for name, value in fit.constants().items():
            print(f"{name:28} {fitting.CONSTANTS[name]:9.3g} {value:9.3g}")
        print_errors("Left out of the fit", fit.cases, fit.left_out())


if __name__ == "__main__":
    main()
