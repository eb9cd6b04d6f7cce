"""What `tpulint fix` shows: each origin's choices, the mechanical edits, and the diff."""

from collections.abc import Callable, Iterator

from rich.text import Text

from tpulint.base.text import printable
from tpulint.base.units import decimal, duration, memory, percent
from tpulint.commands.fix.mechanical import Repair
from tpulint.commands.fix.plan import FixPlan
from tpulint.commands.fix.resizing import Choice, Resizing
from tpulint.commands.fix.trials import Figures

_LONGEST_FAULT = 90
_NO_CHANGE = " " * 5
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def render(plan: FixPlan) -> Iterator[Text]:
    sections = [
        [_repair(*each) for each in plan.repaired] + [_line(f"{r.span}: {r.what}", "dim") for r in plan.declined],
        *(list(_resizing(resizing)) for resizing in plan.resizings),
        [_line(line, _DIFF_STYLES.get(line[:1], "")) for line in plan.now.draft.diff()],
        [_line(f"Change the target {old} to {new}", "bold") for old, new in plan.now.draft.calls.items()],
        [_line(f"Change the command {old} to {new}", "bold") for old, new in plan.now.draft.commands.items()],
    ]
    for section in filter(None, sections):
        yield from (*section, Text())


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _repair(repair: Repair, before: Figures | None, after: Figures | None) -> Text:
    effect = ""
    if before and after:
        sizes = [("peak", before.peak_bytes, after.peak_bytes), ("traffic", before.traffic_bytes, after.traffic_bytes)]
        if before.compiler_peak_bytes and after.compiler_peak_bytes:
            sizes += (("the compiler's peak", before.compiler_peak_bytes, after.compiler_peak_bytes),)
        changes = (f"{name} {memory(old)} to {memory(new)}" for name, old, new in sizes if memory(old) != memory(new))
        effect = ", ".join(changes)
    line = _line(f"{repair.span}: {repair.what} ({repair.code}){effect and f'; estimated {effect}'}")
    return Text("\n").join([line, _line(f"  Only with --unsafe: {repair.doubt}.", "yellow")]) if repair.doubt else line


def _resizing(resizing: Resizing) -> Iterator[Text]:
    origin, before = resizing.origin, resizing.before
    outside = "the command line" if resizing.key[0].script else "the target"
    where = ", ".join([*map(str, resizing.spans), *[outside] * resizing.is_in_target])
    yield _line(f"{origin.name + ' = ' if origin.name else ''}{origin.size}, set at {where}", "bold")
    share = percent(resizing.finding.cost["model_share"])
    yield _line(f"  Its padding is {share} of the MXU work in {resizing.key[1]} ({resizing.finding.code}).")
    if origin.fixed_by:
        yield _line(f"  {origin.fixed_by.capitalize()} fixes it, so it is not resized. {_padding_advice(resizing)}")
        return
    compiles = before.compiler_cycles is not None
    heads = [
        "Size",
        "Parameters",
        "MXU work",
        "Est. time",
        "Est. peak",
        *["Compiler cycles", "Compiler peak"] * compiles,
    ]
    heads[1:] = (head + _NO_CHANGE for head in heads[1:])
    rows = [([f"{origin.size}", *_cells(before, None, compiles)], "now")]
    for choice in sorted(resizing.choices, key=lambda choice: choice.candidate.size):
        cells = _cells(choice.figures, before, compiles) if choice.figures else []
        rows.append(([str(choice.candidate.size), *cells], _remark(choice, resizing)))
    widths = [
        max(len(cells[n]) for cells in (heads, *(c for c, _ in rows)) if n < len(cells)) for n in range(len(heads))
    ]
    for cells, remark in [(heads, ""), *rows] if resizing.choices else ():
        style = "dim" if cells is heads or len(cells) == 1 else "green" if remark.startswith("proposed") else ""
        yield _line(
            "  " + "  ".join([*(cell.rjust(width) for cell, width in zip(cells, widths)), remark]).rstrip(), style
        )
    if not resizing.chosen:
        yield _line(
            "  No size that builds is cheaper, so it stays."
            if resizing.choices
            else "  No edit here gives a good size."
        )


def _padding_advice(resizing: Resizing) -> str:
    """The compiler pads to the MXU's width by itself, so padding by hand pays only if it lets a cheaper side pad."""
    above = resizing.finding.cost["good_sizes"][-1]
    if above["mxu_work_change"] <= -0.01:
        saving = percent(-above["mxu_work_change"])
        return f"Padding it with zeros to {above['size']}, and slicing the result, would do {saving} less MXU work."
    return f"Padding it to {above['size']} and slicing would save nothing, since the compiler pads it already."


def _cells(figures: Figures, before: Figures | None, compiles: bool) -> list[str]:
    shown: list[tuple[str, Callable[[float], str]]] = [
        ("parameters", lambda count: decimal(count, "").strip()),
        ("padded_flops", lambda flops: decimal(flops, "FLOP")),
        ("seconds", duration),
        ("peak_bytes", memory),
        *[("compiler_cycles", lambda count: decimal(count, "").strip()), ("compiler_peak_bytes", memory)] * compiles,
    ]
    cells = []
    for name, spelled in shown:
        new, old = getattr(figures, name), getattr(before, name, None)
        cells.append((spelled(new) + (f" {new / old - 1:+4.0%}" if old else _NO_CHANGE)) if new else "-")
    return cells


def _remark(choice: Choice, resizing: Resizing) -> str:
    if choice.fault:
        fault = choice.fault if len(choice.fault) <= _LONGEST_FAULT else f"{choice.fault[:_LONGEST_FAULT]}..."
        return f"not possible: {fault}"
    return ", ".join(filter(None, ("proposed" * (choice is resizing.chosen), choice.candidate.by)))
