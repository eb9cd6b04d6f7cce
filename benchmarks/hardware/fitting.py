"""Fits the cost model's constants to measured times, and finds each case's error when it is left out of the fit."""

from contextlib import ExitStack
from unittest import mock

import numpy as np

from tpulint.cost.timing import fitted
from tpulint.hardware.chips import SHARES

WEIGHTS = {"llm training": 2, "op": 1.5, "collective": 1, "decode": 1, "layer": 0.25}
"""There are many layers, and they are much alike."""
CONSTANTS = {name: value for name, value in vars(fitted).items() if name.isupper()} | SHARES
_NUDGE = 0.03
_NOISE = 0.04
"""The fit is of squares for errors below this, and of absolute values above, so that an outlier does not steer it."""
_DAMPING = 0.1
_LEAST_EFFECT = 0.01


def ratio_with(case, constants):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(SHARES, {name: constants[name] for name in SHARES}))
        stack.enter_context(mock.patch.multiple(fitted, **{n: v for n, v in constants.items() if n not in SHARES}))
        return case.ratio()


class Fit:
    """One Gauss-Newton step from today's constants, in logarithms."""

    def __init__(self, cases):
        self.cases = [case for case in cases if case.kind in WEIGHTS]
        self._errors = np.log([case.ratio() for case in self.cases])
        nudged = [CONSTANTS | {name: value * np.exp(-_NUDGE)} for name, value in CONSTANTS.items()]
        after = np.log([[ratio_with(case, constants) for constants in nudged] for case in self.cases])
        self._slopes = (self._errors[:, None] - after) / _NUDGE

    def constants(self, without=None):
        weights = np.array([WEIGHTS[case.kind] * (case is not without) for case in self.cases])
        slopes, step = self._slopes, np.zeros(len(CONSTANTS))
        for _ in range(50):
            weighted = slopes.T * weights / np.hypot(_NOISE, self._errors + slopes @ step)
            step = -np.linalg.solve(weighted @ slopes + _DAMPING * np.eye(len(step)), weighted @ self._errors)
        found = dict(zip(CONSTANTS, np.array(list(CONSTANTS.values())) * np.exp(step)))
        found |= {name: min(1.0, found[name]) for name in SHARES}
        # A fixed cost that no other case shows would not have been found.
        is_shown = dict(zip(CONSTANTS, (abs(slopes[weights > 0]) > _LEAST_EFFECT).any(0)))
        return {name: value * (is_shown[name] or not name.endswith("SECONDS")) for name, value in found.items()}

    def left_out(self):
        return {case.name: ratio_with(case, self.constants(without=case)) for case in self.cases}
