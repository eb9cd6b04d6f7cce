"""What a chip or a slice costs to rent."""

from collections.abc import Mapping
from typing import NamedTuple

from tpulint.hardware.chips import Chip
from tpulint.hardware.slices import devices_per_chip

LIST_PRICES = {"v4": 3.22, "v5e": 1.20, "v5p": 4.20, "v6e": 2.70, "v7x": 12.00}
"""Dollars for a chip-hour."""
LIST_SOURCE = "Google Cloud's on-demand price, as third parties quote it"


class Price(NamedTuple):
    dollars_per_hour: float
    """For the whole slice. One of a chip's two devices costs half of it."""
    source: str


def price_of(chip: Chip, chosen: Mapping[str, float]) -> Price | None:
    """`chosen` has the user's prices for a chip-hour, by chip. None where there is no price."""
    each = chosen.get(chip.name, LIST_PRICES.get(chip.name))
    if each is None:
        return None
    source = "the prices setting" if chip.name in chosen else LIST_SOURCE
    return Price(round(each * chip.devices / devices_per_chip(chip.name), 6), source)
