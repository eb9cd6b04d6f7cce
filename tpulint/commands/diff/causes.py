"""Shares the change in a call's time and peak out among the working tree's lines.

Work is matched by its call chain where the lines still exist, and else by its module and its arrays. So code that was
rewritten or moved to another function accounts only for what it costs more or less than before.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from tpulint.commands.diff.edits import Edits
from tpulint.diagnostics.itemised import Item, Line

_KEYS: tuple[Callable[[Item], Hashable], ...] = (
    lambda item: (item.chain, item.module, item.operation, item.arrays),
    lambda item: (item.chain, item.operation, item.arrays),
    lambda item: (item.chain, item.module, item.operation),
    lambda item: (item.chain, item.operation),
    lambda item: (item.line, item.operation, item.arrays),
    lambda item: (item.module, item.operation, item.arrays),
    lambda item: (item.operation, item.arrays),
    lambda item: (item.line, item.operation),
    lambda item: item.module and (item.module, item.operation),
)
_DELETED: Line = ("", 0)


@dataclass
class LineChange:
    line: Line
    was: Line | None = None
    """Only for a line that is gone: its place at the base."""
    seconds: float = 0.0
    peak_bytes: float = 0.0
    seconds_before: float = 0.0
    chains: set[Line] = field(default_factory=set)
    arrays_before: set[str] = field(default_factory=set)
    arrays_after: set[str] = field(default_factory=set)


def changes_by_line(before: Sequence[Item], after: Sequence[Item], edits: Edits) -> list[LineChange]:
    """They add up to the whole change."""
    changes: dict[tuple[Line, Line | None], LineChange] = {}
    edited = {edit.line for edit in edits.all if edit.text and not edit.is_cosmetic}

    def charge(line: Line, was: Line | None, old: Sequence[Item], new: Item | None, share: float) -> None:
        change = changes.setdefault((line, was), LineChange(line, was))
        seconds = share * sum(item.seconds for item in old)
        change.seconds += (new.seconds if new else 0) - seconds
        change.seconds_before += seconds
        change.peak_bytes += (new.peak_bytes if new else 0) - share * sum(item.peak_bytes for item in old)
        change.chains.update(new.chain if new else old[0].chain)
        change.arrays_before.update(array for item in old for array in item.arrays)
        change.arrays_after.update(new.arrays if new else ())

    def now(line: Line) -> Line:
        return edits.line_now(line) or _DELETED

    waiting = [(item.line, item._replace(line=now(item.line), chain=tuple(map(now, item.chain)))) for item in before]
    rest = list(after)
    for key in _KEYS:
        olds, news = defaultdict(list), defaultdict(list)
        for _, item in waiting:
            olds[key(item)].append(item)
        for item in rest:
            news[key(item)].append(item)
        shared = {each: None for each in news if each and each in olds}
        for each in shared:
            whole = sum(item.seconds or item.peak_bytes for item in news[each])
            for item in news[each]:
                share = (item.seconds or item.peak_bytes) / whole if whole else 1 / len(news[each])
                charge(_payer(item, olds[each], share, edited), None, olds[each], item, share)
        waiting = [(line, item) for line, item in waiting if key(item) not in shared]
        rest = [item for item in rest if key(item) not in shared]
    for item in rest:
        charge(item.line, None, (), item, 0)
    for line, item in waiting:
        charge(edits.place_now(line), line if item.line == _DELETED else None, [item], None, 1)
    return list(changes.values())


def _payer(item: Item, old: Sequence[Item], share: float, edited: set[Line]) -> Line:
    """A kernel on an untouched line may have got slower only by an edited line's op that fuses into it."""
    is_slower = item.seconds > share * sum(each.seconds for each in old)
    is_untouched = item.line not in edited and all(each.arrays == item.arrays for each in old)
    return next((line for line in item.fused if line in edited), item.line) if is_slower and is_untouched else item.line
