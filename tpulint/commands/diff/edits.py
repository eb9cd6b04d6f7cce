"""Matches the base's lines with the working tree's, and tells edits from lines that only moved or were renamed in."""

import ast
import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tpulint.commands.diff.records import Edit
from tpulint.diagnostics.itemised import Line
from tpulint.source.text import SourceText

_TOKEN = re.compile(r"\d[\d_]*\.?\d*(?:[eE][+-]?\d+)?|\w+|\S")
_UP_TO_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^#])*""")
_LAYOUT = frozenset("(),\\")
_LEAST_LIKENESS = 0.5
_MOST_PAIRS = 10_000
"""Of old and new lines in one hunk, that are compared with each other."""
Tokens = tuple[str, ...]


def tokens_of(line: str) -> Tokens:
    code = _UP_TO_COMMENT.match(line)
    return tuple(_TOKEN.findall(code[0].replace('"', "'") if code else line))


class _Code(NamedTuple):
    line: Line
    tokens: Tokens
    text: str


def _code_in(path: str, source: SourceText) -> list[_Code]:
    """Without blank lines, comments and docstrings."""
    nodes = source.nodes if path.endswith((".py", ".ipynb")) else ()
    texts = (node for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    prose = {number for node in texts for number in range(node.lineno, (node.end_lineno or 0) + 1)}
    lines = (
        _Code((path, n), tokens_of(text), text.strip()) for n, text in enumerate(source.lines, 1) if n not in prose
    )
    return [line for line in lines if line.tokens]


def _likeness(one: Sequence[object], other: Sequence[object]) -> float:
    return difflib.SequenceMatcher(None, one, other).ratio()


class Edits:
    def __init__(self, before: Mapping[str, SourceText], after: Mapping[str, SourceText]) -> None:
        """Each has the files that differ, by path, if that side has them."""
        self._before, self._after = before, after
        old = {path: _code_in(path, source) for path, source in before.items()}
        new = {path: _code_in(path, source) for path, source in after.items()}
        self._paths = _moved_files(old, new)
        self._lines: dict[Line, Line] = {}
        self._stood_at: dict[Line, Line] = {}
        self._changed: list[tuple[_Code | None, _Code | None, bool]] = []
        hunks = [hunk for path in old for hunk in self._hunks(old[path], new.get(self.path_now(path), []), path)]
        paired = set(map(self.path_now, old))
        hunks += [([], new[path]) for path in new if path not in paired]
        for gone, come in self._without_moved(hunks):
            self._pair(gone, come)
        self.renames = self._renames(old.values(), new.values())
        self.all = [
            Edit(
                now.line if now else self.place_now(was.line if was else ("", 0)),
                now.text if now else "",
                was.text if was else "",
                is_cosmetic or bool(was and now and tuple(self.renames.get(t, t) for t in was.tokens) == now.tokens),
            )
            for was, now, is_cosmetic in self._changed
        ]

    def path_now(self, path: str) -> str:
        return self._paths.get(path, path)

    def line_now(self, line: Line) -> Line | None:
        """None for a line that was deleted."""
        return self._lines.get(line) if line[0] in self._before else line

    def place_now(self, line: Line) -> Line:
        return self.line_now(line) or self._stood_at.get(line, (self.path_now(line[0]), 1))

    def text_then(self, line: Line) -> str:
        return self._before[line[0]].line(line[1]).strip() if line[0] in self._before else ""

    def _hunks(self, old: list[_Code], new: list[_Code], path: str) -> Iterable[tuple[list[_Code], list[_Code]]]:
        matcher = difflib.SequenceMatcher(None, [c.tokens for c in old], [c.tokens for c in new], autojunk=False)
        for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            gone, come = old[old_start:old_end], new[new_start:new_end]
            if kind == "equal":
                self._lines.update((was.line, now.line) for was, now in zip(gone, come))
            elif gone and come and _without_layout(gone) == _without_layout(come):
                self._lines.update(
                    (was.line, max(come, key=lambda c: _likeness(was.tokens, c.tokens)).line) for was in gone
                )
            else:
                following = new[min(new_start, len(new) - 1)].line if new else (self.path_now(path), 1)
                self._stood_at.update((was.line, following) for was in gone)
                yield gone, come

    def _without_moved(self, hunks: list[tuple[list[_Code], list[_Code]]]) -> list[tuple[list[_Code], list[_Code]]]:
        """Also from one file to another."""
        waiting, taken = defaultdict(list), set()
        for now in (now for _, come in hunks for now in come):
            waiting[now.tokens].append(now)
        for was in (was for gone, _ in hunks for was in gone):
            if waiting[was.tokens]:
                now = waiting[was.tokens].pop(0)
                taken.add(now.line)
                self._note(was, now, is_cosmetic=True)
        return [
            ([was for was in gone if was.line not in self._lines], [now for now in come if now.line not in taken])
            for gone, come in hunks
        ]

    def _pair(self, gone: list[_Code], come: list[_Code]) -> None:
        if len(gone) * len(come) > _MOST_PAIRS:
            pairs = list(zip(gone, come))
        else:
            scored = ((_likeness(was.tokens, now.tokens), was, now) for was in gone for now in come)
            least = 0 if len(gone) == len(come) == 1 else _LEAST_LIKENESS
            pairs = [(was, now) for score, was, now in sorted(scored, key=lambda each: -each[0]) if score >= least]
        taken = set()
        for was, now in pairs:
            if was.line not in self._lines and now.line not in taken:
                taken.add(now.line)
                self._note(was, now)
        self._changed += ((None, now, False) for now in come if now.line not in taken)
        self._changed += ((was, None, False) for was in gone if was.line not in self._lines)

    def _note(self, was: _Code, now: _Code, *, is_cosmetic: bool = False) -> None:
        self._lines[was.line] = now.line
        self._changed.append((was, now, is_cosmetic))

    def _renames(self, old: Iterable[list[_Code]], new: Iterable[list[_Code]]) -> dict[str, str]:
        """Names of the project's own that gave way to new ones. `jnp.float32` is not the project's to rename."""
        old_names, new_names = ({t for file in side for code in file for t in code.tokens} for side in (old, new))
        swaps = {
            before: after
            for was, now, _ in self._changed
            if was and now and len(was.tokens) == len(now.tokens)
            for before, after in zip(was.tokens, now.tokens)
            if before not in new_names and after not in old_names and before.isidentifier() and after.isidentifier()
        }
        text = "\n".join(source.text for source in self._after.values())
        defines = r"\b(def|class|as|for) {0}\b|(?<![\w.'\"])(self\.)?{0}\s*(=(?!=)|:|,[\w, ]*=)|def .*\b{0}\b"
        return {before: after for before, after in swaps.items() if re.search(defines.format(after), text)}


def _without_layout(lines: Iterable[_Code]) -> list[str]:
    return [token for line in lines for token in line.tokens if token not in _LAYOUT]


def _moved_files(old: Mapping[str, list[_Code]], new: Mapping[str, list[_Code]]) -> dict[str, str]:
    scored = (
        (_likeness([code.tokens for code in old[was]], [code.tokens for code in new[now]]), was, now)
        for was in old.keys() - new.keys()
        for now in new.keys() - old.keys()
    )
    moved: dict[str, str] = {}
    for score, was, now in sorted(scored, reverse=True):
        if score >= _LEAST_LIKENESS and was not in moved and now not in moved.values():
            moved[was] = now
    return moved
