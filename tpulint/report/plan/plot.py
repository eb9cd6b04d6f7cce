"""Cost against speed, as SVG."""

import math
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element

from tpulint.base.units import count
from tpulint.commands.plan.grid import TPU
from tpulint.commands.plan.result import Candidate, Plan
from tpulint.report.plan import wording
from tpulint.report.profile.markup import tag
from tpulint.report.profile.plots import BOTTOM, LEFT, RIGHT, TOP, Axis, figure, text_at

_MOST_ESTIMATES, _MOST_TICKS, _MOST_NAMES, _COLOURS = 400, 8, 6, 5
_STEPS = ((1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 4, 5, 6, 7, 8, 9), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


def _log_axis(title: str, values: list[float], start: int, end: int, label: Callable[[float], str]) -> Axis:
    """It hugs the values, since candidates may differ by a tenth or by a thousand times."""
    low, high = math.log10(min(values)), math.log10(max(values))
    margin = max(0.08 * (high - low), 0.08)
    low, high = low - margin, high + margin
    for steps in _STEPS:
        every = (step * 10.0**power for power in range(math.floor(low), math.ceil(high)) for step in steps)
        if len(ticks := [tick for tick in every if low <= math.log10(tick) <= high]) <= _MOST_TICKS:
            break
    return Axis(
        title,
        lambda value: start + (end - start) * (math.log10(value) - low) / (high - low),
        [(tick, label(tick)) for tick in ticks[:: math.ceil(len(ticks) / _MOST_TICKS) or 1]],
    )


def cost_against_speed(plan: Plan) -> Element:
    estimated = [each for each in plan.candidates if each.status == "estimated" and not each.overruns]
    shown = (
        estimated[:: len(estimated) // _MOST_ESTIMATES + 1] + [each for each in plan.candidates if each.priced][::-1]
    )
    has_prices, (amount, bulk) = all(wording.bulk_price(plan, each) for each in shown), wording.BULK[plan.unit]

    def place(candidate: Candidate) -> tuple[float, float]:
        assert candidate.sample and candidate.rate
        chip_hours = candidate.sample.chips * amount / candidate.rate / 3600
        return candidate.rate, (has_prices and wording.bulk_price(plan, candidate)) or chip_hours

    speeds, costs = map(list, zip(*map(place, shown)))
    x = _log_axis(f"{plan.unit.capitalize()} a second", speeds, LEFT, RIGHT, count)
    title = f"{'Dollars' if has_prices else 'Chip-hours'} for {bulk}, against speed"
    y = _log_axis(title, costs, BOTTOM, TOP, lambda cost: "$" * has_prices + count(cost))
    families = list(dict.fromkeys(chip.name for chip in plan.grid.chips))

    def marks() -> Iterator[Element]:
        frontier = (
            f"{x.place(speed):.1f},{y.place(cost):.1f}" for speed, cost in _frontier(list(map(place, plan.ranked)))
        )
        yield tag("polyline", points=" ".join(frontier), class_="guide", fill="none")
        for candidate, speed, cost in zip(shown, speeds, costs):
            across, down = x.place(speed), y.place(cost)
            why = wording.reason(plan, candidate) or "the best"
            hint = tag("title", f"{wording.values_text(candidate.values)}: {why}")
            colour = f"chip{families.index(plan.grid.chips[candidate.point[-1]].name) % _COLOURS}"
            if candidate.overruns:
                yield tag("path", hint, d=f"M{across - 3:.1f},{down - 3:.1f} l6,6 m0,-6 l-6,6", class_=f"over {colour}")
                continue
            kind = "best" if candidate is plan.best else candidate.status
            yield tag(
                "circle", hint, cx=across, cy=down, r={"best": 6, "traced": 4}.get(kind, 2), class_=f"{kind} {colour}"
            )
        # A slice has one price, so its candidates lie on a diagonal, and the best of them at the lower end.
        leaders = {each.values[TPU].text: each for each in reversed(plan.ranked)}
        for name, leader in list(leaders.items())[-_MOST_NAMES:]:
            speed, cost = place(leader)
            yield text_at(name, x.place(speed), y.place(cost) + 17, class_="strong" if leader is plan.best else None)

    keys = [tag("span", f"● {name}", class_=f"key chip{index % _COLOURS}") for index, name in enumerate(families)]
    caption = (
        "Lower and further right is better, and the ringed dot is the best. Large dots were traced, and small ones "
        "estimated. A cross does not fit or breaks a limit. The dashed line joins those that no other beats in both. "
        "Point at a mark for its values."
    )
    return figure("plan", x, y, list(marks()), *keys, tag("br"), caption)


def _frontier(places: list[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    cheapest = math.inf
    for speed, cost in sorted(places, reverse=True):
        if cost < cheapest:
            yield speed, (cheapest := cost)
