"""Writes the tables that follow from the rules' declarations into their pages: python docs/generate.py"""

import re
from pathlib import Path

from tpulint.diagnostics.thresholds import KEYS
from tpulint.rules import all_rules

DOCS = Path(__file__).parent


def link(rule):
    return f"[{rule.code}](../rules/{rule.code}.md)"


def rules():
    yield "Rule", "Name", "Finds", "Needs", "Fix"
    for rule in all_rules():
        yield link(rule), rule.name, rule.summary, " or ".join(rule.needs), rule.fix or ""


def thresholds():
    yield "Key", "Default", "Rules"
    for key, field in KEYS.items():
        users = ", ".join(link(rule) for rule in all_rules() if key in rule.thresholds)
        yield f"`{key}`", f"{field.default:g}", users or "[All with a priced remedy](severity.md#savings)"


def pages():
    """Each with its text as it should be."""
    for name, (head, *rows) in (("rules.md", rules()), ("settings.md", thresholds())):
        lines = [f"| {' | '.join(row)} |\n" for row in (head, *rows)]
        table = "".join([lines[0], "|---" * len(head) + "|\n", *lines[1:]])
        before, after = re.split(rf"(?m)^{re.escape(lines[0])}(?:\|.*\n)*", (DOCS / name).read_text())
        yield DOCS / name, before + table + after


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text)
