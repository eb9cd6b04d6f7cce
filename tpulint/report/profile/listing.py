"""The source, with each line's figures in its margin."""

from collections.abc import Iterator
from itertools import groupby
from xml.etree.ElementTree import Element

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Number, String

from tpulint.base.units import memory, plural
from tpulint.commands.profile import ChipProfile, Profile
from tpulint.cost.breakdown import Line
from tpulint.report.profile.markup import Child, tag
from tpulint.report.profile.tables import bound_text, share_text, time_text

_MOST_LINES = 60
"""With a cost of their own, and as many again that call them."""
_CONTEXT, _LONGEST_LINE = 3, 200
_CLASSES = ((Comment, "c"), (Keyword, "k"), (String, "s"), (Number, "n"))
_COLUMNS = ("Time", "Share", "Bound", "MXU", "Padding", "Bytes", "With calls", "Line")

Tokens = list[tuple[str | None, str]]


class Highlighter:
    """Reads each file once, and whole, since an excerpt may start inside a string."""

    def __init__(self, profile: Profile) -> None:
        self._sources = profile.sources
        self._files: dict[str, list[Tokens]] = {}

    def code(self, line: Line) -> Iterator[Child]:
        if line.path not in self._files:
            self._files[line.path] = _tokens_by_line(self._sources.text(line.path).text)
        lines, room = self._files[line.path], _LONGEST_LINE
        for kind, tokens in groupby(lines[line.number - 1] if line.number <= len(lines) else [], lambda t: t[0]):
            text = "".join(text for _, text in tokens)
            yield tag("span", text[:room], class_=kind) if kind else text[:room]
            room -= len(text)
            if room < 0:
                yield "…"
                return


def _tokens_by_line(text: str) -> list[Tokens]:
    lines: list[Tokens] = [[]]
    for _, token, value in PythonLexer().get_tokens_unprocessed(text):
        kind = next((name for family, name in _CLASSES if token in family), None)
        first, *others = value.split("\n")
        lines[-1].append((kind, first))
        lines += [[(kind, other)] for other in others]
    return lines


class Listing:
    def __init__(self, step: ChipProfile, profile: Profile, highlighter: Highlighter, prefix: str) -> None:
        """`prefix` keeps its anchors apart from those of the page's other listings."""
        self._breakdown, self._profile, self._highlighter = step.breakdown, profile, highlighter
        costly = [line for line in step.breakdown.lines if line]
        under = step.breakdown.seconds_under
        callers = sorted((line for line in under if line not in step.breakdown.lines), key=lambda line: -under[line])
        holders = [held.line for held in step.breakdown.at_peak if held.line]
        self._left_out = max(0, len(costly) - _MOST_LINES)
        self._numbers: dict[str, set[int]] = {}
        for path, number in [*costly[:_MOST_LINES], *callers[:_MOST_LINES], *holders[:_MOST_LINES]]:
            source = profile.sources.text(path)
            last = min(number + _CONTEXT, len(source.lines) - (not source.lines[-1]))
            self._numbers.setdefault(path, set()).update(range(max(1, number - _CONTEXT), last + 1), [number])
        self._prefixes = {path: f"{prefix}f{index}-" for index, path in enumerate(self._numbers)}

    def link(self, line: Line | None) -> str | None:
        is_shown = line and line.number in self._numbers.get(line.path, ())
        return f"#{self._prefixes[line.path]}{line.number}" if line and is_shown else None

    def files(self) -> Iterator[Element]:
        for path, numbers in self._numbers.items():
            head = tag("tr", (tag("th", column, class_="word" if column == "Bound" else None) for column in _COLUMNS))
            head.append(tag("th", class_="code"))
            table = tag("table", tag("thead", head), tag("tbody", self._rows(path, sorted(numbers))), class_="source")
            yield tag("h4", self._profile.span(Line(path, 1)).path)
            yield tag("div", table, class_="scroll")
        if self._left_out:
            yield tag("p", f"Not shown: {plural(self._left_out, 'cheaper line')}.", class_="quiet")

    def _rows(self, path: str, numbers: list[int]) -> Iterator[Element]:
        source = self._profile.sources.text(path)
        previous, previous_cell = numbers[0] - 1, None
        for number in numbers:
            line, (cell, in_cell) = Line(path, number), source.in_cell(number)
            if number > previous + 1 or cell != previous_cell:
                gap = tag("td", f"cell {cell}" if cell else "⋯", class_="code")
                yield tag("tr", tag("td", colspan=len(_COLUMNS)), gap, class_="gap")
            previous, previous_cell = number, cell
            cost = self._breakdown.lines.get(line)
            heat = f"--heat:{cost.seconds / (self._breakdown.total.seconds or 1):.3f}" if cost else None
            yield tag(
                "tr",
                self._margin(line),
                tag("td", str(in_cell), class_="quiet"),
                tag("td", self._highlighter.code(line), class_="code"),
                id=f"{self._prefixes[path]}{number}",
                style=heat,
            )

    def _margin(self, line: Line) -> Iterator[Element]:
        cost, under = self._breakdown.lines.get(line), self._breakdown.seconds_under.get(line, 0)
        calls_others = under > (cost.seconds if cost else 0) * 1.001
        if cost:
            yield tag("td", time_text(cost.seconds))
            yield tag("td", share_text(cost.seconds / (self._breakdown.total.seconds or 1)))
            yield tag("td", bound_text(cost.bound), class_=f"word bound-{cost.bound}")
            yield tag("td", share_text(cost.mxu_use if cost.flops else None))
            yield tag("td", share_text(cost.padding))
            yield tag("td", memory(cost.traffic_bytes))
        else:
            yield tag("td", colspan=len(_COLUMNS) - 2)
        yield tag("td", time_text(under) if calls_others else None, class_="quiet")
