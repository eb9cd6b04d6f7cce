"""The profile's tables as rows of text, which the terminal and the page each draw in their own way."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tpulint.base.units import count, duration, memory, percent, plural
from tpulint.commands.profile import ChipProfile, Profile
from tpulint.cost.breakdown import Cost, KernelName, Key, Line
from tpulint.cost.collectives import Collectives, collectives_of
from tpulint.cost.module_paths import ModulePath
from tpulint.report.figures import BULK_NAMES, bound_name, bulk_price, dollars, unit_of

NOTHING = "-"
_LEAST_SECONDS = 1e-9
WORD_COLUMNS = ("Bound", "Role", "Kind", "Axes")
"""They are set flush left."""


class Row(NamedTuple):
    name: str
    cells: tuple[str, ...] = ()
    detail: str = ""
    """What goes beside or under the name, such as the line's code."""
    line: Line | None = None
    share: float | None = None
    is_sum: bool = False


class Table(NamedTuple):
    title: str
    heading: str
    """Of the names."""
    columns: tuple[str, ...]
    rows: list[Row]


def share_text(share: float | None) -> str:
    return NOTHING if share is None else percent(1 if 0.9995 < share < 1 else share).replace("under ", "<")


def time_text(seconds: float) -> str:
    return "<1 ns" if 0 < seconds < _LEAST_SECONDS else duration(seconds)


def bound_text(bound: str | None) -> str:
    return "MXU" if bound == "mxu" else bound or NOTHING


def ratio_text(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def cut(items: Sequence[Key], most: int | None) -> tuple[Sequence[Key], Sequence[Key]]:
    """A row that stood for just one other would hide it for nothing."""
    return (items, ()) if most is None or len(items) <= most + 1 else (items[:most], items[most:])


def _figures(cost: Cost, total: Cost) -> tuple[str, ...]:
    return (
        time_text(cost.seconds),
        share_text(cost.seconds / (total.seconds or 1)),
        bound_text(cost.limit),
        share_text(cost.mxu_use if cost.flops else None),
        share_text(cost.padding),
        memory(cost.traffic_bytes),
    )


def _costs(
    noun: str,
    steps: Sequence[ChipProfile],
    views: Sequence[Mapping[Key, Cost]],
    label: Callable[[Key], Row],
    most: int | None,
) -> Table:
    """All the figures for one chip, or the time and the bound for each of several."""
    totals = [step.breakdown.total for step in steps]

    def weight(key: Key) -> list[float]:
        return [view.get(key, Cost()).seconds for view in views]

    def filled(row: Row, keys: Sequence[Key]) -> Row:
        costs = [sum((view[key] for key in keys if key in view), Cost()) for view in views]
        if len(steps) == 1:
            return row._replace(cells=_figures(costs[0], totals[0]), share=costs[0].seconds / (totals[0].seconds or 1))
        pairs = ((time_text(cost.seconds) if cost.bound else NOTHING, bound_text(cost.limit)) for cost in costs)
        return row._replace(cells=tuple(cell for pair in pairs for cell in pair))

    keys = sorted(dict.fromkeys(key for view in views for key in view), key=weight, reverse=True)
    # Such as the constant that starts a backward pass, which belongs to no line and no module.
    shown, rest = cut([key for key in keys if key or max(weight(key)) >= _LEAST_SECONDS], most)
    rows = [filled(label(key), [key]) for key in shown]
    if rest:
        rows.append(filled(Row(plural(len(rest), f"other {noun}")), rest))
    rows.append(filled(Row("Total", is_sum=True), keys))
    columns: tuple[str, ...] = ("Time", "Share", "Bound", "MXU", "Padding", "Bytes")
    if len(steps) > 1:
        columns = tuple(column for step in steps for column in (step.label, "Bound"))
    return Table(f"Estimated time by {noun}", noun.capitalize(), columns, rows)


def by_line(steps: Sequence[ChipProfile], profile: Profile, most: int | None) -> Table:
    def label(line: Line | None) -> Row:
        return Row(profile.place(line), detail=profile.code(line), line=line)

    return _costs("line", steps, [step.breakdown.lines for step in steps], label, most)


def by_module(steps: Sequence[ChipProfile], most: int | None, *, fold: bool = True) -> Table:
    views = [step.breakdown.folded_modules if fold else step.breakdown.modules for step in steps]
    paths = {path for view in views for path in view if path}
    roots = {path[0] for path in paths}
    # A root that all share would only take up the room of what tells them apart.
    root = roots.pop() if len(roots) == 1 and len(paths) > 1 else None

    def label(path: ModulePath) -> Row:
        if not path:
            return Row("(outside any module)")
        return Row("/".join(path[1:] if root else path) or f"({root} itself)")

    table = _costs("module", steps, views, label, most)
    return table._replace(title=f"{table.title}, in {root}") if root else table


def by_kernel(step: ChipProfile, profile: Profile, most: int | None) -> Table:
    kernels = step.breakdown.kernels

    def label(name: KernelName) -> Row:
        runs = plural(kernels[name].kernels, "run")
        return Row(profile.place(name.line), detail=f"{name.operation}, {runs}", line=name.line)

    return _costs("kernel", [step], [kernels], label, most)


def at_peak(step: ChipProfile, profile: Profile, most: int | None) -> Table:
    peak, arrays = step.timeline.memory.peak_bytes, step.breakdown.at_peak

    def filled(row: Row, role: str, copies: int, size: int) -> Row:
        share = size / (peak or 1)
        return row._replace(cells=(role, f"{copies:,}", memory(size), share_text(share)), share=share)

    shown, rest = cut(arrays, most)
    rows = []
    for held in shown:
        origin = held.name.removeprefix("self.") or (profile.place(held.line).rpartition("/")[2] if held.line else "")
        if held.bytes >= 1.1 * held.data_bytes:
            origin += f"{', ' * bool(origin)}{share_text(1 - held.data_bytes / held.bytes)} padding"
        rows.append(filled(Row(held.array, detail=origin, line=held.line), held.role, held.copies, held.bytes))
    for row, group in ((Row("Others"), rest), (Row("Total", is_sum=True), arrays)):
        if group:
            rows.append(filled(row, "", sum(held.copies for held in group), sum(held.bytes for held in group)))
    return Table("Estimated arrays at the peak", "Array", ("Role", "Count", "Bytes", "Share"), rows)


def by_role(step: ChipProfile) -> Table:
    roles, peak = step.summary.memory or {}, step.timeline.memory.peak_bytes

    def filled(name: str, size: int, *, is_sum: bool = False) -> Row:
        share = size / (peak or 1)
        cells = memory(size), share_text(share), share_text(size / step.chip.usable_hbm_bytes)
        return Row(name, cells, share=share, is_sum=is_sum)

    rows = [*(filled(role, size) for role, size in roles.items() if size), filled("Total", peak, is_sum=True)]
    if on_host := step.summary.host_bytes:
        rows.append(Row("on the host", (memory(on_host), NOTHING, NOTHING)))
    return Table("Estimated memory by role", "Role", ("Bytes", "Share", "Of HBM"), rows)


def collectives(step: ChipProfile, profile: Profile, most: int | None) -> Table:
    """`Share` is the exposed time's, of the step."""
    groups = collectives_of(step.timeline)

    def filled(row: Row, words: tuple[str, str], group: Sequence[Collectives]) -> Row:
        runs, size, seconds, exposed = map(sum, zip(*(each[3:] for each in group)))
        share = exposed / (step.timeline.seconds or 1)
        cells = *words, f"{runs:,}", memory(size), time_text(seconds), time_text(exposed), share_text(share)
        return row._replace(cells=cells, share=share)

    def axes(each: Collectives) -> str:
        return " x ".join(f"{axis.name}={axis.size}" for axis in each.axes)

    shown, rest = cut(groups, most)
    rows = []
    for each in shown:
        line = Line(each.frame.path, each.frame.line) if each.frame else None
        rows.append(filled(Row(profile.place(line), line=line), (each.kind, axes(each)), [each]))
    rows += [filled(Row(plural(len(rest), "other")), ("", ""), rest)] if rest else []
    meshes = dict.fromkeys(map(axes, groups))
    for over in meshes if len(groups) > 1 else ():
        rows.append(filled(Row("Total", is_sum=True), ("", over), [each for each in groups if axes(each) == over]))
    columns = "Kind", "Axes", "Runs", "Bytes", "Time", "Exposed", "Share"
    return Table("Estimated collectives", "Line", columns, rows)


def without(table: Table, *columns: str) -> Table:
    kept = [place for place, column in enumerate(table.columns) if column not in columns]
    rows = [row._replace(cells=tuple(row.cells[place] for place in kept)) for row in table.rows]
    return table._replace(columns=tuple(table.columns[place] for place in kept), rows=rows)


def step_figures(steps: Sequence[ChipProfile]) -> Table:
    unit = unit_of(steps[0].summary)
    figures: dict[str, Callable[[ChipProfile], str]] = {
        "Time": lambda step: time_text(step.timeline.seconds),
        "Likely from": lambda step: time_text((step.summary.seconds_range or (0, 0))[0]),
        "Likely to": lambda step: time_text((step.summary.seconds_range or (0, 0))[1]),
        "Bound": lambda step: bound_name(step.summary),
        "Examples/s": lambda step: _known(step.summary.examples_per_second, count),
        "Tokens/s": lambda step: _known(step.summary.tokens_per_second, count),
        "MFU": lambda step: share_text(step.summary.mfu),
        "Price an hour": lambda step: _known(step.summary.dollars_per_hour, dollars),
        f"Per {BULK_NAMES[unit]}": lambda step: _known(bulk_price(step.summary, unit), dollars),
        "MXU use": lambda step: share_text(step.timeline.mxu_use),
        "MXU padding": lambda step: share_text(step.breakdown.total.padding),
        "Intensity (FLOP/B)": lambda step: ratio_text(step.timeline.intensity),
        "Ridge (FLOP/B)": lambda step: ratio_text(step.chip.ridge),
        "Host transfer": host_text,
        "Peak memory": lambda step: memory(step.timeline.memory.peak_bytes),
        "Usable HBM": lambda step: memory(step.chip.usable_hbm_bytes),
        "Fits": lambda step: "tight" if step.summary.fit == "tight" else "yes" if fits(step) else "NO",
    }
    rows = [Row(name, tuple(map(figure, steps))) for name, figure in figures.items()]
    rows = [row for row in rows if set(row.cells) != {NOTHING}]
    return Table("Estimated step", "Chip", tuple(step.label for step in steps), rows)


def _known(value: float | None, text: Callable[[float], str]) -> str:
    return NOTHING if value is None else text(value)


def host_text(step: ChipProfile) -> str:
    return time_text(step.timeline.host_seconds) if step.timeline.host_seconds else NOTHING


def fits(step: ChipProfile) -> bool:
    return step.summary.fit != "does not fit"
