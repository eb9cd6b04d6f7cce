"""The slices that a plan searches."""

import itertools
import math
from collections.abc import Iterator, Sequence

from tpulint.base.errors import UsageError
from tpulint.commands.plan.grid import TPU, Axis, Value, chips_in
from tpulint.hardware.chip_file import find_chip
from tpulint.hardware.chips import Chip, published_chip
from tpulint.hardware.prices import LIST_PRICES
from tpulint.hardware.slices import counted_per_chip

_MOST_CHIPS = 256
"""Unless `--max-chips` gives another number."""
_SMALLEST_HOST = 4


def slices_to_search(names: Sequence[str], most_chips: float, *, every_size: bool) -> tuple[Axis, tuple[Chip, ...]]:
    """With `every_size`, a bare chip stands for its slices, and no name for those of all chips that have a price."""
    found: dict[Chip, str] = {}
    for name in names or LIST_PRICES:
        chip = find_chip(name)
        sizes = _sizes_of(chip, most_chips) if every_size and not chip.slice and not chip.file else ()
        for each, text in [(size, str(size.slice)) for size in sizes] or [(chip, name)]:
            found.setdefault(each, text)
    chips = tuple(chip for chip in found if chips_in(chip) <= most_chips)
    if not chips:
        smallest = min(found, key=chips_in)
        raise UsageError(
            f"--max-chips {most_chips:g} leaves no slice: {found[smallest]} has {chips_in(smallest)} chips. "
            "Raise it, or name a smaller slice."
        )
    return Axis(TPU, tuple(Value(found[chip], found[chip]) for chip in chips)), chips


def _sizes_of(chip: Chip, most_chips: float) -> Iterator[Chip]:
    """In powers of two. Google Cloud rents single chips of v5e and v6e, and whole hosts of the others."""
    per_chip, most = counted_per_chip(chip.name), _MOST_CHIPS if most_chips == math.inf else most_chips
    yield from [published_chip(f"{chip.name}-1")] if per_chip == 1 else []
    for count in (_SMALLEST_HOST << power for power in itertools.count()):
        try:
            yield published_chip(f"{chip.name}-{count * per_chip}")
        except UsageError:
            return
        if 2 * count > most:
            return
