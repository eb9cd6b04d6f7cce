"""SARIF 2.1.0, for code scanning."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tpulint.base.version import __version__
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.identity import fingerprints
from tpulint.diagnostics.report import Report
from tpulint.report.text import in_full, in_repository
from tpulint.rules import find_rule, page_of
from tpulint.source.span import Span

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_RELATIVE_LINK = re.compile(r"\[([^\[\]]+)\]\(([\w./-]+\.md)(?:#[\w-]*)?\)")


def as_text(report: Report) -> str:
    codes = sorted({finding.code for finding in report.findings})
    prints = fingerprints(report.findings, report.sources)
    invocation = {
        "executionSuccessful": not report.incomplete,
        "toolExecutionNotifications": [{"level": "error", "message": _message(each)} for each in report.problems],
    }
    run = {
        "tool": {"driver": {"name": "tpulint", "version": __version__, "rules": list(map(_rule, codes))}},
        "invocations": [invocation],
        "columnKind": "unicodeCodePoints",
        "results": [_result(each, codes.index(each.code), mark) for each, mark in zip(report.findings, prints)],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str) -> dict[str, str]:
    """A viewer would read `[text](target)` as a link, and `{0}` as a placeholder (3.11.5 and 3.11.6)."""
    return {"text": text.replace("](", "\\](").replace("{", "{{").replace("}", "}}")}


def _without_relative_links(page: str) -> str:
    """They lead nowhere outside tpulint's own checkout."""

    def in_words(link: re.Match[str]) -> str:
        return f"{link[1]} (tpulint's {link[2].removeprefix('../')})" if link[2].startswith("../") else link[1]

    return _RELATIVE_LINK.sub(in_words, page)


def _rule(code: str) -> dict[str, Any]:
    rule = find_rule(code)
    page = _without_relative_links(page_of(rule))
    finds = re.search(r"(?s)## What it finds\s+(.*?)\n\n", page)
    return {
        "id": code,
        "name": rule.name,
        "shortDescription": _message(rule.summary),
        "fullDescription": _message(" ".join(finds[1].split()) if finds else rule.summary),
        "help": {"text": page, "markdown": page},
        "properties": {"tags": [*rule.needs, *["fixable"] * bool(rule.fix)]},
    }


def _result(finding: Finding, rule_index: int, fingerprint: str) -> dict[str, Any]:
    # Code scanning shows a related location only if the message links to it.
    links = ", ".join(f"[line {span.line}]({number})" for number, (span, _) in enumerate(finding.related, 1))
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": _message(in_full(finding))["text"] + (links and f". See also {links}")},
        "locations": [_location(finding.span)],
        "relatedLocations": [
            {"id": number, "message": _message(message), **_location(span)}
            for number, (span, message) in enumerate(finding.related, 1)
        ],
        "partialFingerprints": {"tpulint/v1": fingerprint},
    }


def _location(span: Span) -> dict[str, Any]:
    path = in_repository(span.path)
    artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": "%SRCROOT%"}
    if os.path.isabs(path):
        artifact = {"uri": Path(path).as_uri()}
    region = {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }
    # A cell's lines are not the notebook file's.
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": 1} if span.cell else region}}
