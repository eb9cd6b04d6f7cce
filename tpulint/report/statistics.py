"""How many findings each rule has."""

import json
from collections import Counter

from tpulint.diagnostics.report import Report


def as_text(report: Report, *, as_json: bool = False) -> str:
    counts = Counter((finding.code, finding.name) for finding in report.findings)
    rows = sorted(((count, *rule) for rule, count in counts.items()), key=lambda row: (-row[0], row[1]))
    if as_json:
        return json.dumps([{"code": code, "name": name, "count": count} for count, code, name in rows], indent=2) + "\n"
    return "".join(f"{count:5}  {code}  {name}\n" for count, code, name in rows) + report.closing_line() + "\n"
