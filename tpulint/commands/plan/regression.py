"""Gaussian-process regression: an estimate for every candidate from the few that were traced, with its error."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Rows = NDArray[Any]
"""Candidates, by their place in the grid's order."""
Kernel = Callable[[Rows, Rows], Floats]
"""The covariance of two sets of candidates, which are broadcast against each other."""


class Estimate(NamedTuple):
    mean: Floats
    deviation: Floats


def regress(kernel: Kernel, count: int, known: Rows, values: Floats) -> Estimate:
    """For each of `count` candidates."""
    every, level = np.arange(count), values.mean()
    inverse = np.linalg.inv(np.linalg.cholesky(kernel(known[:, None], known) + 1e-9 * np.eye(len(known))))
    surprises, weights = inverse @ (values - level), kernel(every[:, None], known) @ inverse.T
    variance = np.maximum(kernel(every, every) - np.square(weights).sum(1), 1e-12)
    # Values that vary more than the kernel expects widen every error.
    return Estimate(level + weights @ surprises, np.sqrt(variance * max(1, np.square(surprises).mean())))


def smooth(distance: Floats) -> Floats:
    """Matérn 5/2."""
    scaled = np.sqrt(5) * np.abs(distance)
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))


def rough(distance: Floats) -> Floats:
    """Matérn 1/2."""
    return np.exp(-np.abs(distance))


def chance_positive(estimate: Estimate) -> Floats:
    """By a logistic curve, whose tails are heavier than a normal's, as real errors are."""
    return np.asarray((1 + np.tanh(0.85 * estimate.mean / estimate.deviation)) / 2)


def expected_excess(estimate: Estimate) -> Floats:
    """The mean of the positive part, by the same curve."""
    scale = estimate.deviation / 1.7
    return np.asarray(scale * np.logaddexp(0, estimate.mean / scale))
