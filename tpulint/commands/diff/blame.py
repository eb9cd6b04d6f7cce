"""Picks the edit behind a line's change in cost. It weighs the evidence in the text, and traces nothing."""

import ast
import functools
import keyword
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tpulint.commands.diff.causes import LineChange
from tpulint.commands.diff.edits import tokens_of
from tpulint.commands.diff.records import Edit
from tpulint.diagnostics.itemised import Line
from tpulint.source.files import Sources

_DTYPE = re.compile(r"(?:(b)(?:float|f)|(f)(?:loat|p)?|(i)(?:nt)?|(u)(?:int)?)(4|8|16|32|64)(?:_?e\dm\d\w*)?")
_SHAPES_THE_STEP = re.compile(
    r"(?i)checkpoint\b|remat|precision|donate|shard|mesh|^jit$|scan|unroll|implementation|flash|offload|^P$|x64|^tpu$"
)
_ONLY_TELLS = re.compile(r"(print|logging|logger|log|wandb|assert|raise|warnings|import|from)\b")
_OF_THE_LOOP = re.compile(r"(^|_)(log|logging|eval|every|interval|seed|lr|epochs?|warmup|decay|dir|path)(_|$)")
_DEFINED = re.compile(
    r"(\w+)['\"]?\]?\s*(?::(?!:)|=(?!=)|,[\w, ]*=(?!=))|\b(?:def|class|for) (\w+)|--([\w-]+)|DEFINE_\w+\(.(\w+)"
)
_EVERYWHERE = frozenset(
    {"self", "jax", "jnp", "np", "nn", "nnx", "lax", "int", "str", "float", "bool", "default", "type"}
)
_MOST_STEPS, _LONGEST_LINE = 6, 300
# The weights of the evidence.
_SAME_VALUE, _OWN_STATEMENT, _CALLER, _USED_NAME, _SAME_RATIO, _HINT, _SAME_FUNCTION = 6, 4, 3, 3, 3, 2, 1


class _Function(NamedTuple):
    path: str
    name: str
    lines: range
    """With its decorators."""


class Blame:
    def __init__(self, edits: Collection[Edit], files: Iterable[str], sources: Sources, growth: float) -> None:
        """`files` have the code through which a setting may reach the lines. `growth` excuses a larger batch."""
        self._edits, self._files, self._sources, self._growth = edits, files, sources, growth
        self._statements = functools.cache(self._statements_in)

    def behind(self, change: LineChange) -> Edit | None:
        edits = [edit for edit in self._edits if not edit.is_cosmetic] or list(self._edits)
        if len(edits) < 2:
            return next(iter(edits), None)
        chain = [line for line in change.chains | {change.line} if line[0]]
        own, called = self._statement(change.line), {each for line in chain for each in self._statement(line)}
        functions = {function for line in chain if (function := self._function(line))}
        # A loop's bound or a branch's condition is near the line, though not on it.
        around = {(path, number) for path, _, lines in functions for number in lines}
        distances = self._distances(self._words_on(called), self._words_on(around))

        def evidence(edit: Edit) -> float:
            names = _defined(edit.text or edit.was) or self._defined_around(edit.line) or _words(edit.text or edit.was)
            nearness = max(
                _OWN_STATEMENT * (edit.line in own and bool(edit.text) != bool(change.was)),
                _CALLER * (edit.line in called and bool(edit.text)),
                max((_USED_NAME / (1 + distances[name]) for name in names if name in distances), default=0),
            )
            nearness += _SAME_FUNCTION * (self._function(edit.line) in functions)
            is_aside = _ONLY_TELLS.match(edit.text or edit.was) or (names and all(map(_OF_THE_LOOP.search, names)))
            return nearness + self._by_values(edit, change) - _CALLER * bool(is_aside)

        score, best = max(((evidence(edit), edit) for edit in edits), key=lambda each: each[0])
        return best if score > 0 else None

    def _by_values(self, edit: Edit, change: LineChange) -> float:
        """Whether what the edit swaps is what the line's arrays swapped."""
        old, new = Counter(tokens_of(edit.was)), Counter(tokens_of(edit.text))
        gone, come = list(old - new), list(new - old)
        before, after = _facts(change.arrays_before), _facts(change.arrays_after)
        lost, gained = before - after, after - before
        score = _HINT * any(map(_SHAPES_THE_STEP.search, gone + come))
        if gained.intersection(map(_dtype, come)) or lost.intersection(map(_dtype, gone)):
            return score + _SAME_VALUE * (1 if gained & set(map(_dtype, come)) and gone else 0.7)
        score += any(map(_dtype, gone + come))
        ratios = [int(now) / int(was) for was in filter(_is_size, gone) for now in filter(_is_size, come)]
        if self._growth > 1 and self._growth in ratios and re.search(r"(?i)batch|\bbs?\b", edit.text):
            return -_SAME_VALUE
        if ratios and gained.intersection(come) and lost.intersection(gone):
            return score + _SAME_VALUE
        if not (gone and come) and (gained.intersection(come) or lost.intersection(gone)):
            return score + _SAME_RATIO
        seen = [int(now) / int(was) for was in filter(_is_size, lost) for now in filter(_is_size, gained)]
        if change.seconds_before and not seen:
            # As for more layers.
            seen = [1 + change.seconds / change.seconds_before]
        if any(math.isclose(ratio, other, rel_tol=0.1) for ratio in ratios for other in seen):
            return score + _SAME_RATIO
        is_a_rate = all(re.fullmatch(r"[\d.]*[.eE][\d+-]*", token) for token in gone + come)
        return score - _HINT * is_a_rate + 0.5 * bool(ratios)

    def _words_on(self, lines: Iterable[Line]) -> set[str]:
        return {word for path, number in lines for word in _words(self._sources.text(path).line(number))}

    def _distances(self, used: set[str], nearby: set[str]) -> dict[str, int]:
        """For each name that feeds these, through how many assignments."""
        distances, names = dict.fromkeys(nearby, 1) | dict.fromkeys(used, 0), used | nearby
        for step in range(1, _MOST_STEPS):
            names = {word for name in names for word in self._made_from.get(name, ())} - distances.keys()
            distances |= dict.fromkeys(names, step)
        return distances

    @functools.cached_property
    def _made_from(self) -> dict[str, set[str]]:
        made_from = defaultdict(set)
        for path in self._files:
            for text in self._sources.text(path).lines:
                for name in _defined(text):
                    made_from[name].update(_words(text))
        return made_from

    def _defined_around(self, line: Line) -> set[str]:
        """For a line that continues an assignment, or is in a function that gives a value."""
        function = self._function(line)
        first = self._sources.text(line[0]).line(self._statement(line)[0][1])
        return _defined(first) | ({function.name.lower()} if function else set())

    def _statements_in(self, path: str) -> tuple[dict[int, range], dict[int, _Function]]:
        """By line, the lines of its statement, and its function. Inner ones come later."""
        statements, functions = dict[int, range](), dict[int, _Function]()
        for node in self._sources.text(path).nodes if path.endswith((".py", ".ipynb")) else ():
            if isinstance(node, ast.FunctionDef):
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                lines = range(first, (node.end_lineno or 0) + 1)
                functions |= dict.fromkeys(lines, _Function(path, node.name, lines))
            elif isinstance(node, ast.stmt) and not hasattr(node, "body"):
                lines = range(node.lineno, (node.end_lineno or 0) + 1)
                statements |= dict.fromkeys(lines, lines)
        return statements, functions

    def _statement(self, line: Line) -> list[Line]:
        return [(line[0], number) for number in self._statements(line[0])[0].get(line[1], [line[1]])]

    def _function(self, line: Line) -> _Function | None:
        return self._statements(line[0])[1].get(line[1])


def _words(text: str) -> set[str]:
    words = {word.lower() for word in tokens_of(text) if word.isidentifier() and not keyword.iskeyword(word)}
    return words - _EVERYWHERE


def _defined(text: str) -> set[str]:
    names = (
        name
        for match in _DEFINED.findall(text[:_LONGEST_LINE])
        for name in match
        if name and not keyword.iskeyword(name)
    )
    return {name.lower().replace("-", "_") for name in names} - _EVERYWHERE


def _facts(arrays: Iterable[str]) -> set[str]:
    """Their dtypes and sizes."""
    return {_dtype(fact) or fact for array in arrays for fact in re.findall(r"\w+", array)}


def _dtype(word: str) -> str:
    """One spelling for `float32`, `fp32` and `f32`. Empty for any other word."""
    match = _DTYPE.fullmatch(word.lower())
    return "".join(filter(None, match.groups())) if match else ""


def _is_size(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 20 and int(word) > 0
