"""Finds the commands in a README, with their placeholders filled in."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

_LONGEST = 2**20
_PROMPT = re.compile(r"^(\([\w.-]+\) )?[$%>!] ?(?=\w|\./)")
_STATEMENT = re.compile(r"""(?:'[^']*'|"[^"]*"|\s#.*|(?!&&)[^;])+""")
_ASSIGNMENT = re.compile(r"""(?:export\s+)?(\w+)=('[^']*'|"[^"]*"|<[^>]*>|\S*)\s*(?:#.*)?""")
_FOR_THE_RUN = re.compile(r"(JAX|XLA|LIBTPU|KERAS)_\w+|PYTHONPATH")
"""Other exports count only where the command uses them. They may be keys, or for another step of the guide."""
_VARIABLE = re.compile(r"\$(?!HOME\b|PWD\b|PYTHONPATH\b)(\w+)|\$\{(?!HOME\b|PWD\b|PYTHONPATH\b)(\w+)(?::?\?[^}]*)?\}")
_BLANK = (
    r"<[A-Za-z][^<>\n]*>|(?<!\$)\{\{?[\w-]+\}\}?|\$\((?!pwd\))[^)]*\)"
    r"|\b(?:YOUR|MY)_\w+|/?\bpath/to/[\w./-]*|(?<!\S)\.\.\.(?!\S)"
)
_PLACEHOLDER = re.compile(f"{_VARIABLE.pattern}|{_BLANK}")
_OF_A_PLACE = re.compile(r"(?i)dir|path|folder|bucket|output|^\W*out\b|ckpt|checkpoint|dataset|gs://")
_OF_A_RUN = re.compile(r"(?i)(run|exp(eriment)?|job)[-_ ]?(name|id)|project|entity|date|wandb")
_OF_THE_MODEL = re.compile(r"(?i)conf|cfg|gin|model_?name")


class Mention(NamedTuple):
    command: str
    folder: str
    """To which the lines before it changed."""
    filled: tuple[str, ...] = ()
    """The placeholders that were given a value, since they cannot change the model."""
    unfilled: tuple[str, ...] = ()


def mentions_in_file(readme: Path) -> Iterator[Mention]:
    try:
        data = readme.read_bytes()[:_LONGEST] if readme.is_file() else b""
    except OSError:
        return
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    yield from mentions_in(
        _code_blocks(text) if readme.suffix.lower() in (".md", ".markdown") else [text], readme.parent
    )


def mentions_in(blocks: Iterable[str], home: Path) -> Iterator[Mention]:
    """Every line of code, whether or not it is a command."""
    variables: dict[str, str] = {}
    folder = ""
    for block in blocks:
        exported: dict[str, str] = {}
        for line in re.sub(r"[ \t]*\\[ \t]*\n\s*", " ", block).split("\n"):
            for statement in (each.strip() for each in _STATEMENT.findall(_PROMPT.sub("", line.strip()))):
                statement = _with_values(re.sub(r"^&\s*|(^|\s+)#[^'\"]*$", "", statement), variables)
                if assigned := _ASSIGNMENT.fullmatch(statement):
                    variables[assigned[1]] = assigned[2]
                    exported |= {assigned[1]: statement} if _FOR_THE_RUN.fullmatch(assigned[1]) else {}
                elif statement.startswith("cd "):
                    folder = _changed(home, folder, statement[3:].strip(" '\""))
                elif statement:
                    before = (each.removeprefix("export ").strip() for each in exported.values())
                    yield _filled(" ".join([*before, statement]), folder)


def _code_blocks(text: str) -> Iterator[str]:
    for token in MarkdownIt().parse(text):
        if token.type in ("fence", "code_block"):
            yield token.content
        yield from (child.content for child in token.children or () if child.type == "code_inline")


def _changed(home: Path, folder: str, to: str) -> str:
    """A guide may start anew in each block, or from above the clone, as in `cd project/examples`."""
    parts = Path(to).parts
    options = [os.path.join(folder, to), *(os.path.join(".", *parts[n:]) for n in range(len(parts) + 1))]
    return os.path.normpath(next(each for each in options if not os.path.isabs(each) and os.path.isdir(home / each)))


def _with_values(statement: str, variables: dict[str, str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        value = variables.get(match[1] or match[2]) or match[0]
        return value.strip("'\"") if statement[: match.start()].count('"') % 2 else value

    return _VARIABLE.sub(value_of, statement)


def _filled(command: str, folder: str) -> Mention:
    filled, unfilled = [], []

    def value_for(match: re.Match[str]) -> str:
        before = command[: match.start()]
        option = re.sub(r".*\s(?=\S+\s*$)", "", before)
        # After a finished `key=value`, the placeholder is an argument of its own.
        option = "" if re.search(r"=\S+\s+$", option) else option
        hint, is_inside = f"{option} {match[0]}", not re.search(r"[\s='\"]$", before)
        is_harmless = match[0] != "..." and (_OF_A_PLACE.search(hint) or _OF_A_RUN.search(hint))
        if not is_harmless or _OF_THE_MODEL.search(option.rpartition(".")[2] + match[0]):
            unfilled.append(match[0])
            return match[0]
        filled.append(match[0])
        name = re.sub(r"\W+", "-", option.rpartition(".")[2]).strip("-") or "run"
        return "tpulint" if is_inside or not _OF_A_PLACE.search(hint) else shlex.quote(f"/tmp/{name}")

    text = _PLACEHOLDER.sub(value_for, command)
    return Mention(text, folder, tuple(dict.fromkeys(filled)), tuple(dict.fromkeys(unfilled)))
