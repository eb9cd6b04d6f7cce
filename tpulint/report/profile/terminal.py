"""The profile in a terminal."""

from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.text import Text

from tpulint.base.units import memory
from tpulint.commands.profile import ChipProfile, Profile, TargetProfile
from tpulint.report import figures
from tpulint.report.profile import compiler, tables, wording
from tpulint.report.profile.grid import INDENT, draw, keep_end, keep_start, paragraph, shown
from tpulint.report.profile.tables import Row, Table

_MOST_ROWS, _MOST_ARRAYS, _MOST_ITEMS = 10, 6, 3
_MANY_TARGETS = 6
_NARROWEST, _WIDE = 40, 100
_NAME_WIDTH, _FIGURE_WIDTH, _BOUND_WIDTH = 20, 10, 8
"""Of a table that compares chips."""

Section = Iterable[Text]


def render(profile: Profile, width: int, *, verbose: bool = False) -> Text:
    sections = map(list, _Layout(profile, max(width, _NARROWEST), verbose).sections())
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines)


def _role_in_run(target: TargetProfile) -> str | None:
    summary = target.steps[0].summary
    return summary.role if summary.origin == "observed" else None


class _Layout:
    def __init__(self, profile: Profile, width: int, verbose: bool) -> None:
        self.profile, self.width, self.verbose = profile, width, verbose
        self.most_rows = None if verbose else _MOST_ROWS
        self.most_arrays = None if verbose else _MOST_ARRAYS

    def sections(self) -> Iterator[Section]:
        traced = [target for target in self.profile.targets if target.steps]
        training = {t.path for t in traced if _role_in_run(t) == "training"}
        # A command's training step is what was asked about, and not its set-up or its evaluation.
        main = [t for t in traced if self.verbose or t.path not in training or _role_in_run(t) in (None, "training")]
        in_full = main if len(main) <= _MANY_TARGETS or self.verbose else []
        for target in self.profile.targets:
            is_shown = any(target is each for each in in_full)
            if wording.failures(target) or is_shown:
                yield self._heading(target)
            if is_shown:
                yield from self._one_chip(target.steps[0]) if len(target.steps) == 1 else self._compared(target.steps)
        if len(traced) > 1:
            yield self._table(_overview(traced))
        if in_full and len(in_full) < len(traced):
            yield paragraph("", "For the lines and modules of the other calls, give -v.", self.width)
        elif traced and not in_full:
            yield paragraph("", "For a model's lines and modules, name its file or its call, or give -v.", self.width)
        yield self._lists(wording.remarks(self.profile))
        closing = paragraph("", self.profile.closing_line(), self.width)
        yield (Text(line.plain.lstrip(), "bold") for line in closing)

    def _table(self, table: Table) -> Section:
        return draw(table, self.width)

    def _heading(self, target: TargetProfile) -> Section:
        title, path = shown(target.title), shown(target.path)
        if cell_len(f"{title}  {path}") <= self.width:
            yield Text.assemble((title, "bold cyan"), (f"  {path}", "dim"))
        else:
            yield Text(title if self.verbose else keep_start(title, self.width), "bold cyan")
            yield Text(INDENT + keep_end(path, self.width - len(INDENT)), "dim")
        for reason, advice in wording.failures(target):
            yield from paragraph("error:", reason, self.width, "bold red")
            # Not wrapped, so that the command in it can be copied.
            yield Text.assemble((f"{INDENT}help: ", "bold"), shown(advice))
        yield from self._lists(wording.doubts(target))

    def _lists(self, lists: Iterable[tuple[str, list[str]]]) -> Section:
        for heading, items in lists:
            is_grave = heading in wording.GRAVE_DOUBTS
            if not (self.verbose or is_grave) and len(items) > _MOST_ITEMS:
                items = [*items[:_MOST_ITEMS], f"and {len(items) - _MOST_ITEMS} more (-v lists them)"]
            styles = ("bold yellow", "") if is_grave else ("", "dim")
            yield from paragraph(f"{heading}:", "; ".join(items), self.width, *styles)

    def _one_chip(self, step: ChipProfile) -> Iterator[Section]:
        yield self._headline(step)
        yield from map(self._table, compiler.comparisons(step, self.profile, self.most_arrays))
        if step.timeline.seconds:
            by_line = self._table(tables.by_line([step], self.profile, self.most_rows))
            yield [*by_line, *paragraph("", wording.row_range_text(), self.width, style="dim")]
            yield self._table(tables.by_module([step], self.most_rows, fold=not self.verbose))
            if self.verbose:
                yield self._table(tables.by_kernel(step, self.profile, None))
        yield from self._ops_and_peak(step, "")

    def _headline(self, step: ChipProfile) -> Section:
        yield Text(f"Estimated step on {shown(step.label)}", "bold")
        rows = wording.headline(step)
        names, values = max(len(f.name) for f in rows), max(len(f.value) for f in rows)
        for name, value, context, alarming in rows:
            line = Text.assemble(f"{INDENT}{name:{names}}  ", (f"{value:>{values}}", "bold"))
            style = "bold red" if alarming else "dim"
            if len(line) + len(context) + 2 <= self.width:
                yield line.append(f"  {context}".rstrip(), style)
            else:
                yield line
                yield from (Text(INDENT) + rest for rest in paragraph("", context, self.width - 2, style=style))
        bound, why = wording.verdict_text(step)
        if limits := wording.limits_text(step):
            yield from paragraph("Time by bound:", limits, self.width, "")
        yield from paragraph(f"{bound.capitalize()}:", why, self.width)

    def _ops_and_peak(self, step: ChipProfile, where: str) -> Iterator[Section]:
        if step.summary.collectives:
            table = tables.collectives(step, self.profile, self.most_rows)
            table = table if self.width >= _WIDE else tables.without(table, "Runs", "Share")
            yield self._table(table._replace(title=table.title + where))
        yield [Text(f"Ops in one call{where}", "bold"), *paragraph("", wording.op_counts(step), self.width)]
        table = tables.at_peak(step, self.profile, self.most_arrays)
        if table.rows:
            roles = tables.by_role(step)
            yield self._table(roles._replace(title=roles.title + where))
            peak = paragraph("", wording.peak_text(step, self.profile), self.width)
            yield [*self._table(table._replace(title=table.title + where)), *peak]

    def _compared(self, steps: list[ChipProfile]) -> Iterator[Section]:
        widest = max(_FIGURE_WIDTH, *(cell_len(step.label) + 2 for step in steps))
        yield from (self._table(tables.step_figures(group)) for group in self._abreast(steps, widest))
        verdicts: dict[tuple[str, str], list[str]] = {}
        for step in steps:
            verdicts.setdefault(wording.verdict_text(step), []).append(step.label)
        yield (
            line
            for (bound, why), chips in verdicts.items()
            for line in paragraph(f"{bound.capitalize()} on {', '.join(chips)}:", why, self.width)
        )
        for group in self._abreast(steps, widest + _BOUND_WIDTH):
            where = f" on {group[0].label}" if len(group) == 1 else ""
            by_module = tables.by_module(group, self.most_rows, fold=not self.verbose)
            for table in (tables.by_line(group, self.profile, self.most_rows), by_module):
                yield self._table(table._replace(title=table.title + where))
        if self.verbose:
            yield from (section for step in steps for section in self._one_chip(step))
        else:
            for step in steps:
                yield from map(self._table, compiler.comparisons(step, self.profile, self.most_arrays))
            yield from self._ops_and_peak(steps[0], f" on {shown(steps[0].label)}")

    def _abreast(self, steps: list[ChipProfile], each: int) -> list[list[ChipProfile]]:
        """In even groups that fit the width, if each chip takes this many columns."""
        count = -(-len(steps) // max(1, (self.width - _NAME_WIDTH) // each))
        return [steps[index * len(steps) // count : (index + 1) * len(steps) // count] for index in range(count)]


def _overview(targets: list[TargetProfile]) -> Table:
    rows = []
    for target in targets:
        for step in target.steps:
            summary, timeline = step.summary, step.timeline
            doubts = ["guessed sizes"] * bool(summary.guessed) + [f"{op} not priced" for op in summary.unpriced]
            doubts += [f"{summary.fit} in HBM"] * (summary.fit != "fits")
            if compiled := step.compiled:
                peak = compiled.peak_bytes
                doubts.append(f"the compiler's peak is {memory(peak)}" if peak is not None else "not compiled")
            cells = (
                keep_end(shown(step.label), 2 * _FIGURE_WIDTH),
                tables.time_text(timeline.seconds),
                figures.time_range(summary) if timeline.seconds else tables.NOTHING,
                figures.bound_name(summary) if timeline.seconds else tables.NOTHING,
                tables.share_text(summary.mfu),
                memory(timeline.memory.peak_bytes),
            )
            rows.append(Row(keep_start(summary.name, 32), cells, "; ".join([target.path, *doubts])))
    return Table("Estimates for all models", "Model", ("Chip", "Time", "Likely", "Bound", "MFU", "Peak"), rows)
