"""Puts the compiler's figures into a target's summary, and keeps the estimates beside them."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from tpulint.compiler.compilation import Compilation
from tpulint.diagnostics.findings import CompilerSummary, TargetSummary
from tpulint.ir.program import Frame
from tpulint.source.files import Sources

Row = dict[str, Any]
_LEAST_COPY_SHARE = 0.001


def with_compiler(summary: TargetSummary, compiled: Compilation, sources: Sources) -> TargetSummary:
    def place(frame: Frame | None) -> Row:
        span = sources.span(frame) if frame else None
        return {key: getattr(span, key, None) for key in ("path", "line", "cell")}

    executable, outcome = compiled.executable, compiled.outcome
    reason = compiled.failure.reason if compiled.failure else compiled.refusal.words if compiled.refusal else None
    details = CompilerSummary(compiled.status, reason, outcome.libtpu, outcome.cached)
    figures: Row = {"peak_bytes": compiled.peak_bytes}
    if executable:
        figures |= {"argument_bytes": executable.argument_bytes, "traffic_bytes": compiled.traffic_bytes}
        details = replace(
            details,
            result_bytes=executable.result_bytes,
            temporary_bytes=executable.temporary_bytes,
            donated_bytes=executable.donated_bytes,
            copies=[place(frame) | row for frame, row in _copies(compiled)],
            padded_arrays=[place(frame) | row for frame, row in _padded(compiled)],
            collectives=[
                place(each.frame)
                | {"kind": each.kind, "arrays": list(map(str, each.arrays)), "bytes": each.bytes, "runs": runs}
                for each, runs in sorted(compiled.collectives.items(), key=lambda item: -item[0].bytes * item[1])
            ],
            matmuls=[
                place(each.frame)
                | {"lhs": str(each.lhs), "rhs": str(each.rhs), "result": str(each.result), "runs": runs}
                for each, runs in compiled.matmuls.items()
            ],
        )
    given = {name: value for name, value in figures.items() if value is not None}
    return replace(summary, compiler=details, estimated={name: getattr(summary, name) for name in given}, **given)


def _copies(compiled: Compilation) -> list[tuple[Frame | None, Row]]:
    """By line, with those that were foreseen and did not survive."""
    empty = {"runs": 0, "bytes": 0, "seconds": 0.0, "estimated_bytes": 0}
    lines: dict[Frame | None, Row] = defaultdict(lambda: dict(empty))
    for wastes, is_kept in ((compiled.copies.wastes, True), (compiled.estimated_copies.wastes, False)):
        for waste in wastes:
            row = lines[Frame(*waste.op.frames[0][:2]) if waste.op.frames else None]
            row["bytes" if is_kept else "estimated_bytes"] += waste.bytes
            row["runs"] += waste.times * is_kept
            row["seconds"] += waste.seconds * is_kept
    least = _LEAST_COPY_SHARE * compiled.copies.seconds * compiled.timeline.chip.hbm_rate
    large = [(frame, row) for frame, row in lines.items() if max(row["bytes"], row["estimated_bytes"]) >= least]
    return sorted(large, key=lambda item: (-item[1]["bytes"], -item[1]["estimated_bytes"]))


def _padded(compiled: Compilation) -> list[tuple[Frame | None, Row]]:
    """Like arrays at one line share a row."""
    rows: dict[object, tuple[Frame | None, Row]] = {}
    for array in sorted(compiled.padded, key=lambda array: -array.wasted_bytes):
        frame = Frame(*array.op.frames[0][:2]) if array.op and array.op.frames else None
        sizes = {"count": 0, "bytes": array.stored_bytes, "data_bytes": array.tensor.data_bytes}
        row = {"array": str(array.tensor), "layout": array.layout} | sizes
        rows.setdefault((frame, array.tensor, array.layout), (frame, row))[1]["count"] += 1
    return list(rows.values())
