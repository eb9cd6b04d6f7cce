"""Reads a command as a POSIX shell would, as far as that takes no other program.

`shlex` alone will not do: it forgets what was quoted, which decides what `$`, `~`, `*` and `|` mean.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tpulint.base.errors import UsageError

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PART = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\([^)]*\)|\$\{[^}]*\}|`[^`]*`"""
_TOKEN = re.compile(
    r"(?P<blank>[^\S\n]+|\\[^\S\n]*(?:\n|\Z)|#[^\n]*)"
    r"|(?P<placeholder><[A-Za-z][^<>\n]*(?<!\s)>)"
    r"|(?P<output>\d?>&\d|(?:&|\d)?>>?[^\S\n]*[^\s;&|]+|\|&?\s*tee\b[^\n;&|]*|&\s*\Z)"
    r"|(?P<end>&&|[;\n])"
    r"|(?P<operator>[|&<>()]+)"
    rf"""|(?P<word>(?:(?!\\[^\S\n]+\n)(?:{_PART})|[^\s'"\\;&|<>()`])+)"""
    r"|(?P<unclosed>.)",
    re.DOTALL,
)
_EXPANSION = (
    r"\$(?P<name>\w+)|\$\{(?P<braced>\w+)(?::?-(?P<default>[^}]*))?\}|(?P<other>\$\([^)]*\)|\$\{[^}]*\}|`[^`]*`)"
)
_IN_QUOTES = re.compile(rf"""\\(?P<escaped>[$`"\\\n])|{_EXPANSION}""")
_IN_WORD = re.compile(
    rf"""'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|\\(?P<escaped>.)|(?P<home>(?<![^=])~(?=/|$))|{_EXPANSION}""",
    re.DOTALL,
)


class Invocation(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    """What earlier statements exported."""
    folder: str


def invocation_of(text: str, folder: str = "") -> Invocation:
    """The one program that the text starts, after any `cd`, `export` and assignments. Where it prints to is dropped."""
    variables, exported, words = dict(os.environ), dict[str, str](), list[str]()
    for statement in _statements(text.removeprefix("\ufeff").replace("\r\n", "\n")):
        if words:
            raise UsageError(f"{statement[0]} would be a second program. Give only the one that trains")
        variables["PWD"] = os.path.abspath(folder)
        own = [each for word in statement for each in _expanded(word, variables)]
        if own[0] == "cd" and len(own) == 2:
            folder = os.path.abspath(os.path.join(folder, own[1]))
            if not os.path.isdir(folder):
                raise UsageError(f"there is no folder {own[1]} to change to. Check the path")
        elif all(map(ASSIGNMENT.match, own[own[0] == "export" :])):
            assigned = dict(word.split("=", 1) for word in own[own[0] == "export" :])
            variables |= assigned
            exported |= {name: value for name, value in assigned.items() if own[0] == "export" or name in os.environ}
        else:
            words = own
    return Invocation(words, exported, folder)


def _statements(text: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in _TOKEN.finditer(text):
        match token.lastgroup:
            case "word" if words or token[0] != "$":
                words.append(token[0])
            case "end" if words:
                yield words
                words = []
            case "placeholder":
                raise UsageError(f"{token[0]} is a placeholder. Put a value in its place")
            case "operator":
                raise UsageError(f"{token[0]} needs a shell, and tpulint starts none. Leave it out, or quote it")
            case "unclosed":
                raise UsageError("no closing quotation. Write it as you would in a shell")
    yield from [words] * bool(words)


def _expanded(word: str, variables: Mapping[str, str]) -> list[str]:
    def value_of(part: re.Match[str]) -> str:
        match part.lastgroup:
            case "single" | "escaped":
                return "" if part[0] == "\\\n" else part[part.lastgroup]
            case "double":
                return _IN_QUOTES.sub(value_of, part["double"])
            case "home":
                return os.path.expanduser("~")
            case "other" if part[0] in ("$(pwd)", "`pwd`"):
                return variables["PWD"]
            case "other":
                raise UsageError(f"{part[0]} needs a shell. Put its value there, or single quotes to pass it as it is")
        name = part["name"] or part["braced"]
        # `PYTHONPATH=$PYTHONPATH:src` is meant to work either way. Elsewhere an empty value would change the model.
        if name not in variables and part["default"] is None and not word.startswith(f"{name}="):
            raise UsageError(f"${name} is not set. Set it, or put its value there")
        return variables.get(name) or _IN_WORD.sub(value_of, part["default"] or "")

    text = _IN_WORD.sub(value_of, word)
    if re.fullmatch(r"\$\w+|\$\{\w+\}", word):
        return text.split() or [""]
    is_pattern = "*" in _IN_WORD.sub("", word)
    return (is_pattern and sorted(glob.glob(text, root_dir=variables["PWD"]))) or [text]
