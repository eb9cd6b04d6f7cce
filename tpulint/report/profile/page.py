"""The profile as one page that needs no script and no other file."""

from collections.abc import Iterable, Iterator
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from tpulint.base.version import __version__
from tpulint.commands.profile import ChipProfile, Profile, TargetProfile
from tpulint.report.figures import time_range
from tpulint.report.profile import compiler, tables, wording
from tpulint.report.profile.listing import Highlighter, Listing
from tpulint.report.profile.markup import tag
from tpulint.report.profile.plots import Link, memory_over_time, roofline
from tpulint.report.profile.tables import WORD_COLUMNS, Row, Table

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_ROWS, _MOST_ARRAYS, _LONGEST_DETAIL = 25, 15, 160


def document(title: str, body: Element) -> str:
    style = Element("style")
    style.text = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        # Without an icon of its own, a browser asks the server for one.
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        style,
    )
    return f"<!doctype html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', method='html')}\n"


def as_html(profile: Profile) -> str:
    highlighter = Highlighter(profile)
    body = tag(
        "body",
        tag("header", tag("h1", "tpulint profile"), tag("p", profile.closing_line(), class_="quiet")),
        (tag("p", problem, class_="error") for problem in profile.problems),
        _contents(profile) if len(profile.targets) > 1 else None,
        (_target(target, profile, highlighter, f"t{index}") for index, target in enumerate(profile.targets)),
        tag("footer", headed_lists(wording.remarks(profile)), tag("p", f"tpulint {__version__}", class_="quiet")),
    )
    return document(f"tpulint profile: {', '.join(dict.fromkeys(target.path for target in profile.targets))}", body)


def _contents(profile: Profile) -> Element:
    def entry(index: int, target: TargetProfile) -> Element:
        times = [
            f"{tables.time_text(step.timeline.seconds)} ({time_range(step.summary)}) on {step.label}"
            for step in target.steps
        ]
        about = ", ".join([target.path, *times, *["not traced"] * bool(target.failures)])
        name = tag("a", target.outcomes[0].summary.name, href=f"#t{index}")
        return tag("li", name, " ", tag("span", about, class_="quiet"))

    return tag("nav", tag("ul", (entry(index, target) for index, target in enumerate(profile.targets))))


def headed_lists(lists: Iterable[tuple[str, list[str]]]) -> Iterator[Element]:
    for heading, items in lists:
        kind = "doubt" if heading in wording.GRAVE_DOUBTS else "quiet"
        yield tag("p", tag("b", f"{heading}: "), "; ".join(items), class_=kind)


def _target(target: TargetProfile, profile: Profile, highlighter: Highlighter, anchor: str) -> Element:
    section = tag("section", tag("h2", tag("code", target.title)), tag("p", target.path, class_="quiet"), id=anchor)
    for reason, advice in wording.failures(target):
        section.extend([tag("p", f"Error: {reason}", class_="error"), tag("p", f"Help: {advice}")])
    section.extend(list(headed_lists(wording.doubts(target))))
    steps = target.steps
    if len(steps) > 1:
        compared = [tables.by_line(steps, profile, _MOST_ROWS), tables.by_module(steps, _MOST_ROWS)]
        section.append(tag("div", html_table(tables.step_figures(steps)), class_="compared"))
        section.append(tag("details", tag("summary", "The chips by line and by module"), map(html_table, compared)))
    panels = [_step(s, profile, Listing(s, profile, highlighter, f"{anchor}c{i}")) for i, s in enumerate(steps)]
    titles = [f"Estimated step on {step.label}" for step in steps]
    if len(steps) > 1:
        section.append(tag("div", _tabs(titles, panels, anchor), class_="tabs"))
    elif steps:
        section.append(tag("div", tag("h3", titles[0]), panels[0]))
    return section


def _tabs(titles: list[str], panels: list[Iterator[Element]], group: str) -> Iterator[Element]:
    """Radio buttons, so that they need no script."""
    for index, (title, panel) in enumerate(zip(titles, panels)):
        yield tag("input", type="radio", name=group, id=f"{group}c{index}", checked=None if index else "")
        yield tag("label", title, for_=f"{group}c{index}")
        yield tag("div", panel, class_="panel")


def _step(step: ChipProfile, profile: Profile, listing: Listing) -> Iterator[Element]:
    cards = (
        tag("div", tag("dt", name), tag("dd", tag("b", value), context), class_="error" if alarming else None)
        for name, value, context, alarming in wording.headline(step)
    )
    yield tag("dl", cards, class_="cards")
    bound, why = wording.verdict_text(step)
    yield tag("div", tag("p", tag("b", f"{bound.capitalize()}: "), why), _limits(step), class_="verdict")
    yield from (html_table(table, listing.link) for table in compiler.comparisons(step, profile, _MOST_ARRAYS))
    if step.timeline.seconds:
        plots = roofline(step, profile, listing.link), memory_over_time(step, profile, listing.link)
        yield tag("div", plots, class_="plots")
        yield html_table(tables.by_line([step], profile, _MOST_ROWS), listing.link)
        yield tag("p", wording.row_range_text(), class_="quiet")
        yield html_table(tables.by_module([step], _MOST_ROWS))
        yield html_table(tables.by_kernel(step, profile, _MOST_ARRAYS), listing.link)
    if step.summary.collectives:
        yield html_table(tables.collectives(step, profile, _MOST_ROWS), listing.link)
    yield tag("h3", "Ops in one call")
    yield tag("p", wording.op_counts(step))
    if step.breakdown.at_peak:
        yield tag("div", html_table(tables.by_role(step)), class_="compared")
        yield html_table(tables.at_peak(step, profile, _MOST_ARRAYS), listing.link)
        yield tag("p", wording.peak_text(step, profile), class_="quiet")
    if files := list(listing.files()):
        yield tag("h3", "Source, with estimates")
        yield from files


def _limits(step: ChipProfile) -> Iterator[Element]:
    if shares := step.bottleneck.shares:
        parts = (tag("span", class_=f"bound-{limit}", style=f"width:{share:.2%}") for limit, share in shares.items())
        yield tag("div", parts, class_="limits", aria_hidden="true")
        yield tag("p", f"Time by bound: {wording.limits_text(step)}", class_="quiet")


def html_table(table: Table, link: Link = lambda line: None) -> Element:
    has_details = any(row.detail for row in table.rows)

    def cells(row: Row) -> Iterator[Element]:
        target = link(row.line)
        yield tag("th", tag("a", row.name, href=target) if target else row.name, scope="row")
        if has_details:
            detail = row.detail[:_LONGEST_DETAIL] + "…" * (len(row.detail) > _LONGEST_DETAIL)
            yield tag("td", detail, class_="detail")
        for column, cell in zip(table.columns, row.cells):
            if column == "Share" and row.share is not None and not row.is_sum:
                yield tag("td", cell, class_="share", style=f"--share:{row.share:.1%}")
            elif column == "Bound":
                yield tag("td", cell, class_=f"word bound-{cell.lower()}")
            else:
                yield tag("td", cell, class_="word" if column in WORD_COLUMNS else "error" if cell == "NO" else None)

    head = tag(
        "tr",
        tag("th", table.heading, class_="word" if has_details else "word wide", colspan=2 if has_details else None),
        (tag("th", column, class_="word" if column in WORD_COLUMNS else None) for column in table.columns),
    )
    body = tag("tbody", (tag("tr", cells(row), class_="sum" if row.is_sum else None) for row in table.rows))
    return tag("div", tag("h3", table.title), tag("div", tag("table", tag("thead", head), body), class_="scroll"))
