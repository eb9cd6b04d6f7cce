"""Draws estimated against measured time as SVG: the times themselves, and beside them their ratio."""

import math
from html import escape

_COLOURS = {
    "llm training": ("#0b57d0", "LLM training steps"),
    "decode": ("#8e24aa", "Decoding"),
    "collective": ("#00897b", "Collectives"),
    "op": ("#e8710a", "Ops"),
    "whole run": ("#b3261e", "Whole vision runs"),
    "layer": ("#9aa0a6", "Tokamax layers"),
}
_TIMES = {1e-6: "1 µs", 1e-4: "100 µs", 1e-2: "10 ms", 1: "1 s", 100: "100 s"}
_RATIOS = {ratio: f"{ratio:g}" for ratio in (0.25, 0.5, 0.85, 1, 1.15, 2, 4)}
_TIME_SPAN, _RATIO_SPAN = (1e-6, 300), (0.25, 4)
_TOP, _SIDE = 50, 340


def _place(value, span):
    return _SIDE * math.log(value / span[0]) / math.log(span[1] / span[0])


def _text(x, y, words, anchor="middle", more=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def _line(x1, y1, x2, y2, colour="#e3e5e8"):
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" stroke="{colour}"/>'


def _panel(left, title, ticks, span, exact, points):
    """`exact` has the values at the two ends of the line on which a perfect estimate would lie."""
    bottom = _TOP + _SIDE
    for value, label in _TIMES.items():
        x = left + _place(value, _TIME_SPAN)
        yield from (_line(x, _TOP, x, bottom), _text(x, bottom + 18, label))
    for value, label in ticks.items():
        y = bottom - _place(value, span)
        yield from (_line(left, y, left + _SIDE, y), _text(left - 6, y + 4, label, "end"))
    yield _line(left, bottom - _place(exact[0], span), left + _SIDE, bottom - _place(exact[1], span), "#444")
    yield _text(left + _SIDE / 2, bottom + 38, "Measured on a TPU")
    yield _text(left + _SIDE / 2, _TOP - 10, title, more=' font-weight="bold"')
    # The many layers go underneath.
    for kind, measured, value in sorted(points, key=lambda point: point[0] != "layer"):
        x, y = left + _place(measured, _TIME_SPAN), bottom - _place(value, span)
        radius = 2 if kind == "layer" else 3.5
        yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{_COLOURS[kind][0]}" fill-opacity="0.8"/>'


def svg(points):
    """Each point is a kind, a measured time, and the estimate over that."""
    estimates = [(kind, measured, measured * ratio) for kind, measured, ratio in points]
    parts = [
        '<svg viewBox="0 0 840 470" xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="12">',
        '<rect width="840" height="470" fill="white"/>',
        *_panel(60, "Estimated time", _TIMES, _TIME_SPAN, _TIME_SPAN, estimates),
        *_panel(480, "Estimated over measured", _RATIOS, _RATIO_SPAN, (1, 1), points),
    ]
    x = 60
    for colour, label in _COLOURS.values():
        parts += [f'<circle cx="{x}" cy="452" r="4" fill="{colour}"/>', _text(x + 9, 456, label, "start")]
        x += 36 + 7 * len(label)
    return "\n".join([*parts, "</svg>\n"])
