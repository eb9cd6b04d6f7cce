"""The roofline and the memory over a step, as SVG."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tpulint.base.units import decimal, memory
from tpulint.commands.profile import ChipProfile, Profile
from tpulint.cost.breakdown import Cost, Line
from tpulint.cost.memory.liveness import Moment
from tpulint.report.profile.markup import Child, tag
from tpulint.report.profile.tables import bound_text, ratio_text, share_text, time_text

_WIDTH, _HEIGHT = 540, 330
LEFT, RIGHT, TOP, BOTTOM = 78, 516, 18, 286
_MOST_POINTS, _MOST_TICKS, _COLUMNS = 60, 7, 146
_HBM_IN_VIEW = 2
"""The chip's HBM is drawn if it is at most this many times the peak."""

Link = Callable[[Line | None], str | None]


class Axis(NamedTuple):
    title: str
    place: Callable[[float], float]
    ticks: Sequence[tuple[float, str]]


def _log_axis(title: str, values: list[float], start: int, end: int, label: Callable[[float], str]) -> Axis:
    low, high = math.floor(math.log10(min(values) / 1.3)), math.log10(max(values) * 2)
    powers = range(low, math.floor(high) + 1, math.ceil((high - low) / _MOST_TICKS))
    return Axis(
        title,
        lambda value: start + (end - start) * (math.log10(value) - low) / (high - low),
        [(10.0**power, label(10.0**power)) for power in powers],
    )


def _linear_axis(title: str, most: float, unit: float, start: int, end: int, label: Callable[[float], str]) -> Axis:
    scale = unit * 10 ** math.floor(math.log10(most / unit / _MOST_TICKS))
    gap = next(scale * factor for factor in (1, 2, 5, 10, 20) if most / (scale * factor) < _MOST_TICKS)
    ticks = [(gap * index, label(gap * index) if index else "0") for index in range(int(most / gap) + 1)]
    return Axis(title, lambda value: start + (end - start) * value / most, ticks)


def text_at(words: str, x: float, y: float, anchor: str = "middle", **more: object) -> Element:
    return tag("text", words, x=x, y=y, text_anchor=anchor, **more)


def figure(name: str, x: Axis, y: Axis, marks: list[Element], *caption: Child) -> Element:
    def frame() -> Iterator[Element]:
        for value, label in x.ticks:
            yield tag("line", x1=x.place(value), x2=x.place(value), y1=TOP, y2=BOTTOM, class_="grid")
            yield text_at(label, x.place(value), BOTTOM + 16)
        for value, label in y.ticks:
            yield tag("line", x1=LEFT, x2=RIGHT, y1=y.place(value), y2=y.place(value), class_="grid")
            yield text_at(label, LEFT - 6, y.place(value) + 4, "end")
        yield text_at(x.title, (LEFT + RIGHT) / 2, _HEIGHT - 8)

    svg = tag("svg", frame(), marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="group", aria_label=y.title, class_=name)
    return tag("figure", tag("h3", y.title), svg, tag("figcaption", caption))


def _linked(mark: Element, target: str | None) -> Element:
    return tag("a", mark, href=target) if target else mark


def roofline(step: ChipProfile, profile: Profile, link: Link) -> Element:
    chip, total = step.chip, step.breakdown.total
    with_flops = [(name, cost) for name, cost in step.breakdown.kernels.items() if cost.flops and cost.seconds]
    points = with_flops[:_MOST_POINTS]
    costs = [cost for _, cost in points] + [total] * bool(points)
    intensities = [chip.ridge / 10, chip.ridge * 4, *(cost.intensity for cost in costs)]
    x = _log_axis("FLOPs for each byte moved", intensities, LEFT, RIGHT, ratio_text)
    least = x.ticks[0][0]
    rates = [least * chip.hbm_rate * 1.3, chip.bf16_flops, *(cost.flops_rate for cost in costs)]
    y = _log_axis("Estimated roofline", rates, BOTTOM, TOP, lambda rate: decimal(rate, "FLOP/s"))
    ridge, top = x.place(chip.ridge), y.place(chip.bf16_flops)
    roof = f"M{LEFT},{y.place(least * chip.hbm_rate):.1f} L{ridge:.1f},{top:.1f} H{RIGHT}"
    marks = [
        tag("path", d=roof, class_="roof"),
        tag("line", x1=ridge, x2=ridge, y1=top, y2=BOTTOM, class_="guide"),
        text_at(f"ridge {ratio_text(chip.ridge)}", ridge + 5, BOTTOM - 6, "start"),
        text_at(f"Peak {decimal(chip.bf16_flops, 'FLOP/s')} in bf16", LEFT + 6, top - 2, "start"),
        text_at(f"HBM {decimal(chip.hbm_rate, 'B/s')}", LEFT + 6, top + 13, "start"),
    ]

    def hint(name: str, cost: Cost) -> Element:
        time = f"{time_text(cost.seconds)} ({share_text(cost.seconds / total.seconds)})"
        rate = f"{ratio_text(cost.intensity)} FLOP/B, {decimal(cost.flops_rate, 'FLOP/s')}"
        return tag("title", f"{name}: {time}, {rate}, {bound_text(cost.bound)}-bound")

    for name, cost in points:
        dot = tag(
            "circle",
            hint(f"{profile.place(name.line)}, {name.operation}", cost),
            cx=x.place(cost.intensity),
            cy=y.place(cost.flops_rate),
            r=3 + 13 * math.sqrt(cost.seconds / total.seconds),
            class_=f"bound-{cost.bound}",
        )
        marks.append(_linked(dot, link(name.line)))
    if not points:
        return figure("roofline", x, y, marks, "The step has no matmul, so nothing is plotted.")
    diamond = f"M{x.place(total.intensity):.1f},{y.place(total.flops_rate) - 6:.1f} l6,6 l-6,6 l-6,-6 z"
    marks.append(tag("path", hint("The whole step", total), d=diamond, class_="whole"))
    bounds = dict.fromkeys(cost.bound for _, cost in points)
    keys = [tag("span", f"● {bound_text(bound)}-bound", class_=f"key bound-{bound}") for bound in bounds]
    plotted = sum(cost.seconds for _, cost in points) / total.seconds
    which = "The kernels" if len(points) == len(with_flops) else f"The {len(points)} costliest kernels"
    caption = f"{which} with a matmul, sized by their time: {share_text(plotted)} of the step."
    if any(cost.flops_rate > 1.01 * min(chip.bf16_flops, cost.intensity * chip.hbm_rate) for cost in costs):
        caption += " One above the roof finds operands already on the chip, or has a faster dtype than bf16."
    return figure("roofline", x, y, marks, *keys, tag("span", "◆ whole step", class_="key"), tag("br"), caption)


def _fullest(timeline: Sequence[Moment], seconds: float) -> list[Moment]:
    """For each column of the plot, the fullest moment in it, so that no peak is lost however brief."""
    columns: dict[int, Moment] = {}
    for moment in timeline:
        first = min(int(moment.start / seconds * _COLUMNS), _COLUMNS - 1)
        end = min(math.ceil((moment.start + moment.seconds) / seconds * _COLUMNS), _COLUMNS)
        for column in range(first, max(end, first + 1)):
            if column not in columns or moment.bytes > columns[column].bytes:
                columns[column] = moment
    return [columns[column] for column in sorted(columns)]


def memory_over_time(step: ChipProfile, profile: Profile, link: Link) -> Element:
    use, seconds, hbm = step.timeline.memory, step.timeline.seconds, step.chip.usable_hbm_bytes
    shows_hbm = hbm <= _HBM_IN_VIEW * use.peak_bytes
    most = 1.12 * max(use.peak_bytes, hbm * shows_hbm, 8)
    x = _linear_axis("Time into the step", seconds, 1, LEFT, RIGHT, time_text)
    y = _linear_axis("Estimated memory over the step", most, 1024 ** int(math.log(most, 1024)), BOTTOM, TOP, memory)
    columns, marks, left = _fullest(use.moments, seconds), [], LEFT
    peak_at = float(LEFT)
    for (size, line), run in groupby(columns, lambda moment: (moment.bytes, step.breakdown.line_of(moment.op))):
        width = len(list(run)) * (RIGHT - LEFT) // _COLUMNS
        hint = tag("title", f"{memory(size)} at {profile.place(line)}")
        bar = tag("rect", hint, x=left, y=y.place(size), width=width, height=BOTTOM - y.place(size))
        marks.append(_linked(bar, link(line)))
        if size == use.peak_bytes and peak_at == LEFT:
            peak_at = left + width / 2
        left += width
    fixed = use.peak_bytes - use.by_role().get("temporary", 0)
    size = {"width": RIGHT - LEFT, "height": BOTTOM - y.place(fixed)}
    marks.append(tag("rect", x=LEFT, y=y.place(fixed), class_="fixed", **size))
    if shows_hbm:
        marks.append(tag("line", x1=LEFT, x2=RIGHT, y1=y.place(hbm), y2=y.place(hbm), class_="limit"))
    marks.append(tag("circle", cx=peak_at, cy=y.place(use.peak_bytes), r=3, class_="whole"))
    label_at = min(max(peak_at, LEFT + 45), RIGHT - 45)
    marks.append(text_at(f"peak {memory(use.peak_bytes)}", label_at, y.place(use.peak_bytes) - 8, class_="strong"))
    keys = [
        tag("span", "■ arguments, constants and results", class_="key fixed"),
        tag("span", "■ temporaries", class_="key temporary"),
        tag("span", f"╌ usable HBM, {memory(hbm)}", class_="key limit") if shows_hbm else None,
    ]
    caption = "Short-lived arrays that fit in VMEM are left out. A loop stands at its fullest throughout."
    return figure("timeline", x, y, marks, *keys, tag("br"), caption)
