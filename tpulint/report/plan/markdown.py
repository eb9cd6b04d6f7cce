"""The plan as Markdown, for a pull request or a design note."""

import re
from collections.abc import Iterable, Iterator

from tpulint.base.text import printable
from tpulint.commands.plan.result import Plan
from tpulint.report.markdown import code, document, plain, table
from tpulint.report.plan import wording


def as_text(plan: Plan, top: int) -> str:
    return document("## tpulint plan", *_blocks(plan, top), plain(wording.closing_line(plan)))


def _blocks(plan: Plan, top: int) -> Iterator[str]:
    yield f"{code(plan.template.title)}: {plain(wording.aim_text(plan))}."
    few = wording.best_few(plan, top)
    if few:
        ranking = wording.ranking(plan, few, "")
        rows = (list(map(plain, (row.name, *row.cells))) for row in ranking.rows)
        yield table(list(map(plain, (ranking.heading, *ranking.columns))), rows, "candidate")
    yield f"### {plain(wording.verdict(plan))}"
    yield _listed(wording.about_verdict(plan, few))
    for title, entries in wording.explanations(plan, few):
        yield from (f"### {title}", _listed(entries))
    for title, text in wording.to_use(plan):
        fence = "`" * (3 + max(map(len, re.findall("`+", text)), default=0))
        yield from (f"### {plain(title)}", "\n".join([fence, *map(printable, text.splitlines()), fence]))
    yield _listed((f"{heading}:", "; ".join(items)) for heading, items in wording.doubts(plan))


def _listed(entries: Iterable[wording.Entry]) -> str:
    return "\n".join(f"- **{plain(lead)}** {plain(text)}" for lead, text in entries)
