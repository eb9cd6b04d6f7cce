"""The plan in a terminal."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from tpulint.commands.plan.result import Plan
from tpulint.report.plan import wording
from tpulint.report.profile.grid import INDENT, draw, paragraph, shown

_NARROWEST, _MOST_ENTRIES, _MOST_ITEMS = 40, 12, 4


def render(plan: Plan, width: int, top: int, *, verbose: bool = False) -> Text:
    sections = map(list, _sections(plan, max(width, _NARROWEST), top, verbose))
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines)


def _sections(plan: Plan, width: int, top: int, verbose: bool) -> Iterator[Iterable[Text]]:
    def listed(title: str, entries: Iterable[wording.Entry], style: str = "bold") -> list[Text]:
        lines = [line for lead, text in entries for line in paragraph(lead, text, width, "cyan")]
        return [Text(shown(title), style), *lines]

    yield [Text(shown(plan.template.title), "bold"), *paragraph("", f"{wording.aim_text(plan)}.", width)]
    traced = [each for each in plan.candidates if each.priced]
    few = wording.best_few(plan, top)
    if rows := traced if verbose else few or traced[:top]:
        title = "Every traced candidate" if verbose else "The best" if few else "The closest"
        yield draw(wording.ranking(plan, rows, title), width)
    yield listed(wording.verdict(plan), wording.about_verdict(plan, few), "bold green" if few else "bold red")
    for title, entries in wording.explanations(plan, few):
        if not verbose and len(entries) > (most := max(top, _MOST_ENTRIES)):
            entries[most:] = [("", f"-v lists {len(entries) - most:,} more.")]
        yield listed(title, entries)
    yield _doubts(plan, width, verbose)
    for title, text in wording.to_use(plan):
        # Unwrapped, so that it can be copied.
        yield [Text(shown(title), "bold"), *(Text(INDENT + shown(line)) for line in text.splitlines())]
    yield (Text(line.plain.lstrip(), "bold") for line in paragraph("", wording.closing_line(plan), width))


def _doubts(plan: Plan, width: int, verbose: bool) -> Iterator[Text]:
    for heading, items in wording.doubts(plan):
        if not verbose and len(items) > _MOST_ITEMS:
            items = [*items[:_MOST_ITEMS], f"and {len(items) - _MOST_ITEMS:,} more (-v)"]
        yield from paragraph(f"{heading}:", "; ".join(items), width, "dim", "dim")
