"""The comparison for a comment on a pull request, or a step's summary."""

from collections.abc import Iterator

from tpulint.commands.diff.records import CODE, Behind, Change, Comparison
from tpulint.report.diff import wording
from tpulint.report.markdown import code, document, findings_table, plain, table

_MOST_EXPLAINED = 5
_COLUMNS = {
    "step": "Step",
    "example": "Each example",
    "token": "Each token",
    "mfu": "MFU",
    "peak": "Peak",
    "dollars": "Cost",
}


def as_text(comparison: Comparison) -> str:
    changes, report = wording.worth_showing(comparison), comparison.report
    rows = [wording.figures_of(change) if change.status != "failed" else {} for change in changes]
    columns = [key for key in _COLUMNS if any(key in row for row in rows)]
    cells = (
        (code(change.latest.name), _outcome(change), *(_cell(row.get(key), key) for key in columns))
        for change, row in zip(changes, rows)
    )
    return document(
        "## tpulint diff",
        plain(wording.closing_line(comparison)),
        *(f"Not checked: {plain(problem)}" for problem in report.problems),
        table(("Target", "Result", *(_COLUMNS[key] for key in columns)), cells, "target"),
        *(block for change in changes[:_MOST_EXPLAINED] for block in _explanation(change, comparison)),
        findings_table(finding for finding in report.findings if finding.code != CODE),
        "Figures are estimates for one device; nothing ran on a TPU." * bool(columns),
    )


def _outcome(change: Change) -> str:
    return f"**{plain(wording.outcome(change))}**" if change.verdict else plain(wording.outcome(change))


def _cell(figure: wording.Figure | None, key: str) -> str:
    if not figure:
        return ""
    moved = f"{figure.before} → {figure.after} ({figure.change})" if figure.change else figure.after or figure.before
    # A pair of dollar signs would start a formula.
    return moved.replace("$", "&#36;") + f" for {figure.title}" * (key == "dollars")


def _explanation(change: Change, comparison: Comparison) -> Iterator[str]:
    target, causes = change.latest, list(wording.main_causes(change))
    if not (causes or (change.status == "added" and change.before)):
        return
    yield f"### {code(target.name)} in {code(target.path)}"
    yield plain(wording.reason_of(change))
    own = [each for each in comparison.report.findings if each.code == CODE and each.target == target.name]
    yield from (plain(f"{each.code}: {each.message}.") for each in own)
    yield "\n".join(map(_edit, wording.edits_behind(change, causes)))
    rows = (
        (code(c.span.without_column), *wording.amounts(c), "deleted: " * c.is_removed + code(c.code)) for c in causes
    )
    yield table(("Line", "Time", "Peak", "Code"), rows, "line")
    yield from (plain(f"{each.help[0].upper()}{each.help[1:]}.") for each in own if each.help)


def _edit(behind: Behind) -> str:
    what = f"{code(behind.was)} → {code(behind.text)}"
    if not (behind.was and behind.text):
        what = f"added {code(behind.text)}" if behind.text else f"deleted {code(behind.was)}"
    return f"- Because of {code(behind.span.without_column)}: {what}"
