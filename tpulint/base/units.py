"""Figures as people read them."""

from collections.abc import Callable


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0 < share < 0.0995 or 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:.0%}"


def _scaled(value: float, base: int, units: list[str]) -> str:
    for unit in units:
        if value < 999.5 or unit == units[-1]:
            break
        value /= base
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:,.0f} {unit}"


def memory(size: float) -> str:
    return _scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"])


def decimal(value: float, unit: str) -> str:
    return _scaled(value, 1000, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P")])


def count(value: float) -> str:
    """Such as `8.03B`."""
    return f"{value:.3g}" if value < 999.5 else _scaled(value, 1000, ["", "k", "M", "B", "T"]).replace(" ", "")


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signed(change: float, shown: Callable[[float], str]) -> str:
    return f"{'-' if change < 0 else '+'}{shown(abs(change))}"
