"""The tables and sentences that set the compiler's figures beside the estimates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tpulint.base.units import memory, percent, plural
from tpulint.commands.profile import ChipProfile, Profile
from tpulint.cost.breakdown import Line
from tpulint.report.profile.tables import NOTHING, Row, Table, cut


def trouble(step: ChipProfile) -> tuple[str, str] | None:
    """Why there is nothing to compare, with the way out."""
    compiled = step.compiled
    if compiled and compiled.failure:
        return f"not compiled for {step.label}: {compiled.failure.reason}", compiled.failure.advice
    if compiled and compiled.refusal:
        advice = "`tpulint check --compile` shows the line, and the way out"
        return f"the compiler for {step.label} refuses it: {compiled.refusal.words}", advice
    return None


def comparisons(step: ChipProfile, profile: Profile, most: int | None) -> Iterator[Table]:
    compiled, details = step.compiled, step.summary.compiler
    if not compiled or not details or compiled.peak_bytes is None:
        return
    timeline, executable = step.timeline, compiled.executable
    figures: dict[str, tuple[int, int | None]] = {"Peak memory": (timeline.memory.peak_bytes, compiled.peak_bytes)}
    if executable:
        figures |= {
            "Arguments": (timeline.argument_bytes, executable.argument_bytes),
            "Bytes moved": (timeline.traffic_bytes, compiled.traffic_bytes),
            "Copies through HBM": (
                sum(waste.bytes for waste in compiled.estimated_copies.wastes),
                sum(waste.bytes for waste in compiled.copies.wastes),
            ),
        }
    rows = [Row(name, (memory(ours), _size(theirs), _error(ours, theirs))) for name, (ours, theirs) in figures.items()]
    title = f"Estimate and compiler on {step.label} (libtpu {details.libtpu}{', cached' * details.cached})"
    yield Table(title, "Figure", ("Estimate", "Compiler", "Off by"), rows)

    def listed(title: str, columns: tuple[str, ...], rows: list[Row]) -> Iterator[Table]:
        shown, rest = cut(rows, most)
        if rest:
            rows = [*shown, Row(plural(len(rest), "other"), ("",) * len(columns))]
        if rows:
            yield Table(f"{title} on {step.label}", "Line", columns, rows)

    def row(entry: Mapping[str, Any], cells: Sequence[str], detail: str = "") -> Row:
        path, cell = entry["path"], entry["cell"]
        line = Line(path, profile.sources.text(path).joined_line(cell, entry["line"])) if path else None
        return Row(profile.place(line), tuple(cells), detail or profile.code(line), line)

    copies = [row(e, (_size(e["estimated_bytes"] or None), _size(e["bytes"] or None))) for e in details.copies or ()]
    yield from listed("Copies through HBM", ("Estimate", "Compiler"), copies)
    padded = [
        row(e, (f"{e['count']:,}", memory(e["data_bytes"]), memory(e["bytes"])), e["array"] + e["layout"])
        for e in details.padded_arrays or ()
    ]
    yield from listed("Arrays that the compiler pads", ("Count", "Data", "Stored"), padded)
    collectives = [
        row(e, (f"{e['runs']:,}", memory(e["bytes"])), f"{e['kind']} of {_arrays(e['arrays'])}")
        for e in details.collectives or ()
    ]
    yield from listed("Collectives that the compiler runs", ("Runs", "Bytes each"), collectives)


def _arrays(arrays: Sequence[str]) -> str:
    return ", ".join(arrays) if len(arrays) < 3 else f"{arrays[0]} and {len(arrays) - 1} more"


def _size(size: int | None) -> str:
    return NOTHING if size is None else memory(size)


def _error(ours: int, theirs: int | None) -> str:
    if not theirs:
        return NOTHING
    error = ours / theirs - 1
    return "0%" if abs(error) < 0.001 else f"{'+' if error > 0 else '-'}{percent(abs(error))}"
