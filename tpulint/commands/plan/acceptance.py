"""Learns from the candidates that the user's code rejected which others it is likely to reject."""

import itertools

import numpy as np
from numpy.typing import NDArray

from tpulint.commands.plan.coordinates import Coordinates
from tpulint.commands.plan.regression import Floats, Rows

_FACTORS = (1, 2, 3, 4, 5, 6, 8, 16, 32, 64, 128, 256)
"""Code may ask for a batch that is a multiple of one of these, or of that for each device."""
_ODD = 0.03
"""The chance of a rejection that no multiple explains, such as one for a batch over some bound."""
_DEAD = 0.15
"""The chance that a mix of the other settings is rejected at any batch."""
_SUSPECT, _LEAST_TRUST = 0.3, 0.15
_MOST_MESH_AXES = 6


def chance_accepted(space: Coordinates, accepted: Rows, rejected: Rows) -> Floats:
    chance = np.empty(space.count)
    for devices in np.unique(space.devices):
        rows = np.flatnonzero(space.devices == devices)
        chance[rows] = _by_multiples(space, rows, np.intersect1d(accepted, rows), np.intersect1d(rejected, rows))
    refused = rejected[~np.isin(space.line[rejected], space.line[accepted])]
    dead = refused[np.unique(space.line[refused], return_index=True)[1]]
    is_mesh = _mesh_rule(space, accepted, dead)
    by_mesh = np.where(is_mesh, 1, _SUSPECT ** (~is_mesh[dead]).sum())
    return np.asarray(chance * by_mesh * _by_company(space, accepted, dead[is_mesh[dead]]))


def _by_multiples(space: Coordinates, rows: Rows, accepted: Rows, rejected: Rows) -> Floats:
    """Weighs each multiple that the code may ask for. With as many devices, it likely asks for the same."""
    multiples, prior = _multiples(space, int(space.devices[rows[0]]))
    batch, line = space.batch, space.line
    is_whole = bool((batch % 1 == 0).all())

    def divide(some: Rows) -> Floats:
        return np.asarray((batch[some, None] % multiples == 0) | (not is_whole) | (multiples == 1), float)

    evidence = {}
    for each in np.unique(line[np.concatenate([accepted, rejected])]):
        good, bad = accepted[line[accepted] == each], rejected[line[rejected] == each]
        evidence[each] = divide(good).prod(0) * np.where(divide(bad), _ODD, 1).prod(0)
    hints = {each: 0.1 + own / own.max() for each, own in evidence.items()}
    for hint in hints.values():
        prior = prior * hint
    chance = divide(rows) @ prior / prior.sum()
    for each, own in evidence.items():
        good, bad, here = accepted[line[accepted] == each], rejected[line[rejected] == each], line[rows] == each
        weights = prior / hints[each] / (prior / hints[each]).sum() * own
        allowed = divide(rows[here])
        for row in bad:
            bound = _by_bound(batch[rows[here]], batch[good], batch[row])
            allowed *= np.where(divide(np.array([row])), bound[:, None], 1)
        chance[here] = allowed @ weights / (weights.sum() + _DEAD * _ODD ** max(0, len(bad) / 2 - 1) * (not len(good)))
    return np.asarray(chance)


def _multiples(space: Coordinates, devices: int) -> tuple[Floats, Floats]:
    """Each with its chance before any trace."""
    others = {size for axis, sizes in space.sizes.items() if axis != space.grid.batch_axis for size in np.unique(sizes)}
    factors = {*_FACTORS, *sorted(size for size in others if size % 1 == 0)[:16]}
    multiples = np.array(sorted({*factors, *(factor * devices for factor in factors)}), float)
    return multiples, 0.02 / np.sqrt(multiples) + (multiples == 1) + (multiples == devices) * 0.5


def _by_bound(batches: Floats, accepted: Floats, rejected: float) -> Floats:
    """A rejection above all the accepted batches, or below them, may hold for all beyond it."""
    if not len(accepted):
        return np.where(batches < rejected, 1, 0.3)
    nearest = np.clip(rejected, accepted.min(), accepted.max())
    if nearest == rejected:
        return np.ones_like(batches)
    way = (batches - nearest) / (rejected - nearest)
    return np.where(way > 1, _ODD, 1 - 0.9 * np.clip(way, 0, 1))


def _mesh_rule(space: Coordinates, accepted: Rows, dead: Rows) -> NDArray[np.bool_]:
    """Who keeps the rule that explains most of the `dead`: that some sizes make up the devices, or divide them."""
    sizes = [each for axis, each in space.sizes.items() if axis != space.grid.batch_axis][:_MOST_MESH_AXES]
    rules = [np.ones(space.count, bool)]
    for count in range(len(sizes) if len(dead) else 0, 0, -1):
        for product in (np.prod(some, 0) for some in itertools.combinations(sizes, count)):
            rules += [space.devices % product == 0, space.devices == product]
    possible = (rule for rule in rules if rule[accepted].all() and rule.any())
    return min(possible, key=lambda rule: rule[dead].sum())


def _by_company(space: Coordinates, accepted: Rows, dead: Rows) -> Floats:
    """Suspects the values that a candidate shares with the `dead`, unless they have been accepted together."""
    suspicions = np.zeros(space.count)
    axes = [axis for axis, count in enumerate(space.grid.shape) if count > 1 and axis != space.grid.batch_axis]
    for row in dead:
        shared = (space.indices[axes] == space.indices[axes, row, None]).T @ (1 << np.arange(len(axes)))
        cleared = np.any([shared & each == shared for each in {0, *shared[accepted]}], 0)
        suspicions += ~cleared & (space.line != space.line[row])
    # Such evidence is weak however much there is, since a value may be sound with just one partner.
    return np.asarray(_LEAST_TRUST + (1 - _LEAST_TRUST) * _SUSPECT**suspicions)
