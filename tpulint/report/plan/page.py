"""The plan as one page that needs no script and no other file."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from tpulint.base.version import __version__
from tpulint.commands.plan.result import Plan
from tpulint.report.plan import wording
from tpulint.report.plan.plot import cost_against_speed
from tpulint.report.profile.markup import tag
from tpulint.report.profile.page import document, headed_lists, html_table


def as_html(plan: Plan, top: int) -> str:
    header = tag(
        "header",
        tag("h1", "tpulint plan"),
        tag("p", tag("code", plan.template.title)),
        tag("p", f"{wording.aim_text(plan)}. {wording.closing_line(plan)}", class_="quiet"),
    )
    footer = tag("footer", headed_lists(wording.doubts(plan)), tag("p", f"tpulint {__version__}", class_="quiet"))
    return document(
        f"tpulint plan: {plan.template.title}",
        tag("body", header, tag("section", _parts(plan, top), class_="planned"), footer),
    )


def _parts(plan: Plan, top: int) -> Iterator[Element]:
    few, traced = wording.best_few(plan, top), [each for each in plan.candidates if each.priced]
    verdict = tag(
        "div",
        tag("h2", wording.verdict(plan), class_=None if few else "error"),
        _paragraphs(wording.about_verdict(plan, few)),
        (tag("div", tag("h3", title), tag("pre", text)) for title, text in wording.to_use(plan)),
    )
    yield tag("div", verdict, cost_against_speed(plan) if traced else None, class_="plots")
    if few:
        yield html_table(wording.ranking(plan, few, "The best"))
    yield from (tag("div", tag("h3", title), _paragraphs(each)) for title, each in wording.explanations(plan, few))
    if traced:
        yield html_table(wording.ranking(plan, traced, "Every traced candidate"))


def _paragraphs(entries: Iterable[wording.Entry]) -> Iterator[Element]:
    return (tag("p", tag("b", lead), " ", text) for lead, text in entries)
