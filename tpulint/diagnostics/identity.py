"""Names a finding in a way that survives moved lines, for baselines and code-scanning alerts."""

import ast
import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tpulint.diagnostics.findings import Finding
from tpulint.source.files import Sources
from tpulint.source.text import SourceText, Unreadable

_ARRAY = re.compile(r"\b[a-z]+\d*\w*\[[\d,]*\]")


class Identity(NamedTuple):
    code: str
    path: str
    function: str
    subject: str
    """What tells it from others there: the size at fault, or else the arrays."""


def identity_of(finding: Finding, sources: Sources) -> Identity:
    source = sources.text(finding.path)
    line = source.joined_line(finding.span.cell, finding.line)
    around = [name for name, lines in _definitions(source) if line in lines]
    return Identity(finding.code, finding.path, ".".join(around), subject_of(finding))


def subject_of(finding: Finding) -> str:
    size = finding.cost.get("size") or finding.cost.get("budget")
    return str(size) if size else " ".join(_ARRAY.findall(finding.label))


@functools.lru_cache(maxsize=32)
def _definitions(source: SourceText) -> list[tuple[str, range]]:
    """Outermost first."""
    try:
        nodes = list(ast.walk(source.parse()))
    except Unreadable:
        return []
    named = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef))
    return [(node.name, range(node.lineno, (node.end_lineno or node.lineno) + 1)) for node in named]


def fingerprints(findings: Iterable[Finding], sources: Sources) -> Iterator[str]:
    """No two are equal."""
    seen: Counter[Identity] = Counter()
    for finding in findings:
        identity = identity_of(finding, sources)
        seen[identity] += 1
        yield hashlib.sha256(json.dumps([*identity, seen[identity]]).encode()).hexdigest()[:32]
