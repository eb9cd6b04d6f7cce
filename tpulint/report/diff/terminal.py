"""The comparison for a terminal. Every piece is a rich Text, so nothing that the user wrote is read as markup."""

from collections.abc import Iterator
from dataclasses import replace

from rich.text import Text

from tpulint.base.text import printable
from tpulint.commands.diff.records import CODE, Behind, Change, Comparison
from tpulint.report.code_frame import COLOURS, code_frame
from tpulint.report.concise import one_line
from tpulint.report.diff import wording

_WIDEST_CODE = 90


def render(comparison: Comparison, *, verbose: bool = False) -> Text:
    report = comparison.report
    shown = comparison.changes if verbose else wording.worth_showing(comparison)
    sections = [list(_change(change, verbose)) for change in shown]
    for finding in report.findings:
        if finding.severity == "note":
            place = printable(f" {finding.span}: ")
            line = Text.assemble(
                (f"note[{finding.code}]", COLOURS["note"]), (place, "dim"), printable(one_line(finding))
            )
            sections.append([line])
        else:
            # A regression's lines are listed above.
            own = replace(finding, related=()) if finding.code == CODE else finding
            in_target = finding.target if finding.code != CODE and len(report.targets) > 1 else None
            sections.append(list(code_frame(own, report.sources, in_target=in_target)))
    sections.append([Text(printable(wording.closing_line(comparison)), "bold")])
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections)


def as_concise(comparison: Comparison) -> str:
    lines = []
    for change in wording.worth_showing(comparison):
        moved = (f"{f.title} {f.change}" for f in wording.figures_of(change).values() if f.change)
        lines.append(f"{change.latest.path}: {change.latest.name}: {', '.join([wording.outcome(change), *moved])}")
    lines += (f"{f.span}: {f.severity}[{f.code}] {one_line(f)}" for f in comparison.report.findings)
    return "".join(f"{printable(line)}\n" for line in [*lines, wording.closing_line(comparison)])


def _change(change: Change, verbose: bool) -> Iterator[Text]:
    target = change.latest
    is_bad = change.verdict and not change.verdict.endswith(("accepted", "note"))
    title = (
        (printable(_cut(target.name)), "bold"),
        (printable(f"  {target.path}  {target.slice or target.chip}  "), "dim"),
    )
    yield Text.assemble(*title, (printable(wording.outcome(change)), "bold red" if is_bad else "bold cyan"))
    if reason := wording.reason_of(change):
        yield Text(printable(f"  {reason}"))
    rows = wording.figures_of(change).values() if change.status != "failed" else ()
    for row in rows:
        values = f"{row.before:>9} -> {row.after:>9}" if row.before and row.after else f"{row.before or row.after:>9}"
        yield Text.assemble(
            f"  {row.title:12} {values}", (row.change and f"  {row.change}", "red" if row.is_worse else "green")
        )
    causes = list(change.causes if verbose else wording.main_causes(change))
    if not causes:
        return
    places = [printable(cause.span.without_column) for cause in causes]
    width = max(map(len, places))
    yield Text(f"  {'Time':>9}  {'Peak':>10}  Line", "dim")
    for cause, place in zip(causes, places):
        seconds, size = wording.amounts(cause)
        code = printable(_cut("(deleted) " * cause.is_removed + cause.code))
        yield Text.assemble(f"  {seconds:>9}  {size:>10}  ", (f"{place:{width}}", "bold blue"), f"  {code}")
    if rest := len(change.causes) - len(causes):
        yield Text(f"  {'':21}  ... and {rest:,} more (-v lists them)", "dim")
    for behind in wording.edits_behind(change, causes):
        yield from _edit(behind)


def _edit(behind: Behind) -> Iterator[Text]:
    yield Text.assemble("  because of ", (printable(behind.span.without_column), "bold blue"))
    for mark, text, colour in (("-", behind.was, "red"), ("+", behind.text, "green")):
        if text:
            yield Text(printable(f"    {mark} {_cut(text)}"), colour)


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST_CODE else f"{text[: _WIDEST_CODE - 3]}..."
