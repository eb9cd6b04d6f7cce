"""Reads the numbers in YAML, JSON, TOML, gin, INI and files of flags, each with its keys and its place."""

import ast
import contextlib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tpulint.source.text import SourceText, Unreadable
from tpulint.static.origins.entries import NUMBER, Entry, Layer, number_at, reference_in
from tpulint.static.origins.values import Keys, Listed, Number

_LONGEST, _DEEPEST, _MOST_NODES = 2**18, 12, 50_000
"""Beyond these it is data, or its aliases multiply."""
_TOML_NUMBER = re.compile(rf"(?:[=\[,]|^)[ \t]*({NUMBER})(?=[ \t]*(?:[,\]}}#]|$))")
_SECTION_OR_SETTING = re.compile(
    rf"(?m)^[ \t]*(?:\[(?P<section>[\w.]+)\]|(?P<dashes>-*)(?P<key>\w[\w.-]*)[\s=:]+(?P<number>{NUMBER})[ \t]*$)"
)
_GIN_BINDING = re.compile(r"(?m)^([ \t]*)([\w./]+)[ \t]*(?:=[\s\\]*([\[(][^\])]*[\])]|[^\n#]*)|:[ \t]*(?:#.*)?$)")


def entries_in(path: str, source: SourceText) -> list[Entry]:
    """None from a file that does not parse, since the script may not have needed it to."""
    readers = {".yaml": _yaml, ".yml": _yaml, ".json": _yaml, ".toml": _toml, ".gin": _gin, ".py": _yaml_in_python}
    read = readers.get(Path(path).suffix, _lines)
    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError, Unreadable):
        return list(read(path, source)) if len(source.text) <= _LONGEST else []
    return []


def _yaml(path: str, source: SourceText) -> Iterator[Entry]:
    """JSON is YAML too, but for its tabs."""
    text, budget = source.text.replace("\t", " "), iter(range(_MOST_NODES))

    def number(node: yaml.Node, name: str) -> Number | None:
        if not isinstance(node, yaml.ScalarNode) or node.style or not re.fullmatch(NUMBER, node.value):
            return None
        # By its end, since it may start with an anchor.
        line, start = node.end_mark.line + 1, node.end_mark.column - len(node.value)
        is_there = source.line(line)[start:].startswith(node.value)
        return number_at(node.value, path, line, source.line(line)[:start], name) if is_there else None

    def walk(node: yaml.Node, keys: Keys, owner: str, depth: int) -> Iterator[Entry]:
        if depth > _DEEPEST or next(budget, None) is None:
            return
        if isinstance(node, yaml.MappingNode):
            members = _members(node)
            target = str(members["_target_"].value).rpartition(".")[2] if "_target_" in members else ""
            for key, value in members.items():
                yield from walk(value, (*keys, key), target, depth + 1)
        elif isinstance(node, yaml.SequenceNode):
            if keys and (items := tuple(filter(None, (number(item, keys[-1]) for item in node.value)))):
                yield Entry(keys, Layer.FILE, (Listed(items),), owner=owner, file=path)
            for item in (item for item in node.value if not isinstance(item, yaml.ScalarNode)):
                yield from walk(item, keys, "", depth + 1)
        elif keys:
            values = tuple(filter(None, [number(node, keys[-1])]))
            yield Entry(keys, Layer.FILE, values, reference_in(node.value, keys[:-1]), owner, path)

    for document in yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        yield from walk(document, (), "", 0)


def _yaml_in_python(path: str, source: SourceText) -> Iterator[Entry]:
    """A global string whose lines stand in the file just as they are in it."""
    for statement in source.parse().body:
        match statement:
            case ast.Assign(value=ast.Constant(str(text), lineno=line)) if text.startswith("\n"):
                if source.lines[line : line + text.count("\n") - 1] == text.split("\n")[1:-1]:
                    with contextlib.suppress(yaml.YAMLError):
                        yield from _yaml(path, SourceText("\n" * (line - 1) + text))


def _members(node: yaml.MappingNode) -> dict[str, yaml.Node]:
    """With those that `<<` merges in, which its own replace."""
    own = {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}
    merged = own.pop("<<", None)
    for base in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
        own = _members(base) | own if isinstance(base, yaml.MappingNode) else own
    return own


def _toml(path: str, source: SourceText) -> Iterator[Entry]:
    """No parser tells places, so each number is swapped for its index, and the parser tells whose that is."""
    numbers: list[Number] = []

    def indexed(row: int, line: str) -> str:
        def index_for(match: re.Match[str]) -> str:
            numbers.append(number_at(match[1], path, row, line[: match.start(1)], ""))
            return f"{line[match.start() : match.start(1)]}-{len(numbers)}e-99"

        return _TOML_NUMBER.sub(index_for, line)

    def number(text: str) -> Number | None:
        return numbers[int(text[1:-4]) - 1] if re.fullmatch(r"-\d+e-99", text) else None

    def walk(value: Any, keys: Keys) -> Iterator[Entry]:
        if isinstance(value, Number):
            yield Entry(keys, Layer.FILE, (value._replace(name=keys[-1]),), file=path)
        elif isinstance(value, dict):
            yield from (entry for key, each in value.items() for entry in walk(each, (*keys, key)))
        elif isinstance(value, list):
            if items := tuple(each._replace(name=keys[-1]) for each in value if isinstance(each, Number)):
                yield Entry(keys, Layer.FILE, (Listed(items),), file=path)
            yield from (entry for each in value if isinstance(each, dict) for entry in walk(each, keys))

    text = "\n".join(indexed(row, line) for row, line in enumerate(source.lines, 1))
    with contextlib.suppress(IndexError):
        yield from walk(tomllib.loads(text, parse_float=number), ())


def _lines(path: str, source: SourceText) -> Iterator[Entry]:
    """INI, and flags, which count as the command's own."""
    section: Keys = ()
    for match in _SECTION_OR_SETTING.finditer(source.text):
        if match["section"]:
            section = () if match["section"] == "DEFAULT" else tuple(match["section"].split("."))
            continue
        keys, before = (*section, *match["key"].replace("-", "_").split(".")), source.text[: match.start("number")]
        number = number_at(match["number"], path, before.count("\n") + 1, before.rpartition("\n")[2], keys[-1])
        yield Entry(keys, Layer.COMMAND if match["dashes"] else Layer.FILE, (number,), file=path)


def _gin(path: str, source: SourceText) -> Iterator[Entry]:
    text, block, found = source.text, "", {}

    def number(match: re.Match[str], name: str) -> Number:
        before = text[: match.start(1)]
        return number_at(match[1], path, before.count("\n") + 1, before.rpartition("\n")[2], name)

    for binding in _GIN_BINDING.finditer(text):
        indent, name, value = binding[1], binding[2], (binding[3] or "").strip()
        block = name if binding[3] is None else block * bool(indent)
        if binding[3] is not None:
            name = f"{block}.{name}" if block else name
            keys = gin_keys(name)
            matches = re.compile(rf"#.*|(?<![\w.%'\"-])({NUMBER})(?![\w.])").finditer(text, *binding.span(3))
            items = tuple(number(match, keys[-1]) for match in matches if match[1])
            values = (Listed(items),) if value.startswith(("[", "(")) else items * bool(re.fullmatch(NUMBER, value))
            # A later binding replaces an earlier one.
            found[name] = Entry(keys, Layer.FILE, values, reference_in(value), gin_owner(name), path)
    yield from found.values()


def gin_keys(name: str) -> Keys:
    """`eval/Mlp.width` for `eval/models.Mlp.width`, split up. The scope keeps two bindings apart."""
    *scopes, selector = name.split("/")
    return *scopes, *selector.split(".")[-2:]


def gin_owner(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0].rpartition(".")[2]
