"""Reads the numbers among a command's arguments, each with the setting that it is for."""

import re
import shlex
from collections.abc import Iterator, Sequence

from tpulint.static.origins.config_files import gin_keys, gin_owner
from tpulint.static.origins.entries import NUMBER, Entry, Layer, number_at, reference_in, telling
from tpulint.static.origins.values import COMMAND, Listed, Value

_VALUE = rf"[\[(]?\s*{NUMBER}(?:\s*,\s*{NUMBER})*,?\s*[\])]?|%\w+|\$\{{[\w.]+\}}"
_ASSIGNMENT = re.compile(rf"'?(?:(--?[\w.-]+)=)?[-+]*([\w./-]+?)\s*=\s*({_VALUE})'?")
_PASSES_ON = re.compile(r"gin|bind|param|set|overri|opt|conf|cfg")
"""A flag such as `--gin_bindings`, whose value is an assignment itself."""


def command_entries(words: Sequence[str]) -> list[Entry]:
    """Their places are columns of `shlex.join(words)`. Of two for one setting, the later counts."""
    return list({entry.keys: entry for entry, _ in _arguments(words)}.values())


def argument_at(words: Sequence[str], column: int) -> str:
    """As it was typed, such as `--hidden 300`."""
    text = shlex.join(words).encode(errors="replace")
    return next(
        text[span.start : span.stop].decode(errors="replace") for _, span in _arguments(words) if column in span
    )


def _arguments(words: Sequence[str]) -> Iterator[tuple[Entry, range]]:
    text, quoted = shlex.join(words), list(map(shlex.quote, words))
    starts = [sum(len(word) + 1 for word in quoted[:n]) for n in range(len(words) + 1)]

    def entry(name: str, first: int, start: int, end: int) -> tuple[Entry, range]:
        *sections, last = gin_keys(name) if "/" in name else name.replace("-", "_").split(".")
        found = re.compile(NUMBER).finditer(text, start, end)
        refers_to = reference_in(text[start:end])
        items = () if refers_to else tuple(number_at(each[0], COMMAND, 1, text[: each.start()], last) for each in found)
        is_one = re.fullmatch(NUMBER, text[start:end])
        # One value of a flag with `nargs` is a list too.
        values: tuple[Value, ...] = (*(items if is_one else ()), Listed(items))
        span = (len(text[:at].encode(errors="replace")) for at in (starts[first], end + text.startswith("'", end)))
        return Entry((*telling(sections), last), Layer.COMMAND, values, refers_to, gin_owner(name)), range(*span)

    for n, word in list(enumerate(quoted))[1:]:
        if match := _ASSIGNMENT.fullmatch(word):
            flag = match[1] or ("" if "=" in quoted[n - 1] or word.startswith("-") else quoted[n - 1])
            is_setting = "." in match[2].rpartition("/")[2] or not (match[1] or "/" in match[2])
            if is_setting or _PASSES_ON.search(flag):
                yield entry(match[2], n, starts[n] + match.start(3), starts[n] + match.end(3))
        elif re.fullmatch(r"--?[A-Za-z][\w.-]*|\w+(\.\w+)+", word):
            last = n
            while last + 1 < len(words) and re.fullmatch(_VALUE, words[last + 1]):
                last += 1
            if last > n:
                is_quoted = quoted[last] != words[last]
                yield entry(
                    word.lstrip("-"), n, starts[n + 1] + is_quoted * (last == n + 1), starts[last + 1] - 1 - is_quoted
                )
