"""A target's figures in words, which the lint report and the profile share."""

from collections.abc import Mapping
from typing import Any

from tpulint.base.units import count, duration, memory
from tpulint.diagnostics.findings import TargetSummary

_BOUND_BY = {"mxu": "compute", "vector": "compute", "input": "host"}
BULK_NAMES = {"examples": "1M examples", "tokens": "1B tokens"}


def between(low: str, high: str) -> str:
    """Such as `1.7 to 2.8 ms`. A unit that both have is given once."""
    (number, _, unit), other = low.partition(" "), high.partition(" ")[2]
    return f"{number if unit == other else low} to {high}"


def time_range(target: TargetSummary) -> str:
    low, high = target.seconds_range or (0, 0)
    # Two digits are as many as a range this wide supports.
    return between(*(duration(float(f"{seconds:.2g}")) for seconds in (low, high)))


def bound_name(target: TargetSummary) -> str:
    """As in `memory-bound`."""
    return _BOUND_BY.get(target.limit or "", target.limit or "")


def dollars(amount: float) -> str:
    return (
        f"${amount:,.0f}" if amount >= 1000 else f"${amount:.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"
    )


def rates(target: TargetSummary) -> list[str]:
    given = (("examples", target.examples_per_second), ("tokens", target.tokens_per_second))
    return [f"{count(rate)} {unit}/s" for unit, rate in given if rate]


def unit_of(target: TargetSummary) -> str:
    return "tokens" if target.tokens else "examples"


def bulk_price(target: TargetSummary, unit: str) -> float | None:
    """The dollars for the amount in `BULK_NAMES`."""
    rate, amount = (target.tokens_per_second, 1e9) if unit == "tokens" else (target.examples_per_second, 1e6)
    return target.dollars_per_hour / 3600 * amount / rate if rate and target.dollars_per_hour is not None else None


def memory_by_role(target: TargetSummary) -> str:
    sizes = {**(target.memory or {}), "on the host": target.host_bytes or 0}
    return ", ".join(f"{memory(size)} {role}" for role, size in sizes.items() if size)


def axes_of(row: Mapping[str, Any]) -> str:
    return " x ".join(f"{name}={size}" for name, size in row["axes"].items())
