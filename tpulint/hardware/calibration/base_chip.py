"""Decides which chip and slice the results are from."""

from collections.abc import Sequence

from tpulint.base.errors import UsageError
from tpulint.hardware.calibration.results import Result
from tpulint.hardware.chips import Chip, published_chip
from tpulint.hardware.slices import counted_per_chip, devices_per_chip


def _chip_of(version: str) -> Chip | None:
    try:
        return published_chip(version)
    except UsageError:
        return None


def slice_of(result: Result, base: Chip) -> Chip:
    """The one that it ran on: as it names it, or by its count of devices, or else `base`."""
    named, chips = _chip_of(result.text("chip_version")), result.number("device_count") / devices_per_chip(base.name)
    if named and named.slice:
        return named
    if chips > 1 and chips.is_integer() and result.number("device_count") != base.devices:
        return _chip_of(f"{base.name}-{int(chips) * counted_per_chip(base.name)}") or base
    return base


def base_chip(results: Sequence[Result], named: str | None) -> tuple[Chip, list[str]]:
    """The chip, and notes on what was assumed. `named` is the user's --tpu."""
    asked = published_chip(named) if named else None
    files_by_chip: dict[str, str] = {}
    doubt = None
    for result in results:
        platform, version = result.text("platform"), result.text("chip_version")
        if platform.lower() not in ("", "tpu"):
            raise UsageError(f"{result.file} is from a run on {platform!r}, not on a TPU. Run the suite on a TPU.")
        chip = _chip_of(version)
        if chip and asked and chip.name != asked.name:
            raise UsageError(
                f"{result.file} is from a {chip.name}, but --tpu names {asked.name}. Leave out one of them."
            )
        if version:
            files_by_chip.setdefault(chip.name if chip else repr(version), result.file)
        if not chip:
            cause = f"is from an unknown chip, {version!r}" if version else "does not say which chip it is from"
            doubt = doubt or f"{result.file} {cause}"
    if len(files_by_chip) > 1:
        listed = ", ".join(f"{name} in {file}" for name, file in files_by_chip.items())
        raise UsageError(f"the results are from different chips: {listed}. Make one chip file for each.")
    if not doubt:
        named_by_results = filter(None, (_chip_of(result.text("chip_version")) for result in results))
        return asked if asked and asked.slice else max(
            named_by_results, key=lambda chip: bool(chip.slice) * chip.devices
        ), []
    if not asked:
        raise UsageError(f"{doubt}. Name the base chip with --tpu; `tpulint chips` lists them.")
    return asked, [f"The base chip is from --tpu, since {doubt}."]
