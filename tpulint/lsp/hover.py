"""What a line costs: the text of a hover, and the inlay hints."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tpulint.base.text import printable
from tpulint.base.units import duration, memory, percent
from tpulint.commands.lines import CallLines, LineArray, LineFacts, LineMatmul
from tpulint.cost.breakdown import Line
from tpulint.diagnostics.findings import TargetSummary
from tpulint.lsp.documents import Document
from tpulint.lsp.moving import same_line
from tpulint.lsp.outcomes import Outcome
from tpulint.source.text import SourceText

_LEAST_SHARE = 0.05
_MOST_CALLS, _MOST_ARRAYS, _MOST_MATMULS, _LONGEST_NAME = 3, 8, 4, 80
_BOUND_BY = {"mxu": "the MXU", "vector": "the vector unit", "memory": "HBM", "network": "the network"}


class Traced(NamedTuple):
    call: CallLines
    text: SourceText
    """The document, as it was when the call was traced."""


class Hint(NamedTuple):
    line: int
    label: str
    tooltip: str


def calls_through(document: Document, outcomes: Sequence[Outcome]) -> list[Traced]:
    """What the user declared comes first, and set-up and guessed sizes last."""

    def rank(traced: Traced) -> tuple[object, ...]:
        call = traced.call.summary
        return call.role == "init", bool(call.guessed), call.origin == "discovered", -(call.seconds or 0)

    reaching = (outcome for outcome in outcomes if document.real in outcome.ran)
    return sorted((Traced(call, each.texts[document.real]) for each in reaching for call in each.calls), key=rank)


def hover_text(document: Document, number: int, calls: Sequence[Traced], *, as_markdown: bool) -> str:
    """Empty for a line that no call ran, or that was edited since."""
    lines = ((call, Line(document.real, same_line(number, document.source, text) or 0)) for call, text in calls)
    running = [(call, line) for call, line in lines if call.runs(line)]
    running = [(c, line) for c, line in running if c.summary.role != "init" and not c.summary.guessed] or running
    sections = [_section(call.summary, call.at(line), as_markdown) for call, line in running[:_MOST_CALLS]]
    if more := len(running[_MOST_CALLS:]):
        sections.append(f"It also runs in {more} more, which `tpulint profile` shows.")
    return ("\n\n---\n\n" if as_markdown else "\n\n").join(sections)


def hints(document: Document, calls: Sequence[Traced]) -> Iterator[Hint]:
    """Each line is priced by the first call that runs it."""
    for index, (call, text) in enumerate(calls):
        summary, step = call.summary, call.summary.seconds
        costs = {line: (cost.seconds, "") for line, cost in call.own.items()}
        # The file of a model whose layers are imported would otherwise have none.
        costs |= {line: (call.under.get(line, 0), ", with its calls") for line in call.leaving}
        for line, (seconds, remark) in costs.items():
            if line.path != document.real or not step or seconds < _LEAST_SHARE * step or summary.role == "init":
                continue
            number = same_line(line.number, text, document.source)
            earlier = ((each.call, same_line(line.number, text, each.text)) for each in calls[:index])
            if number and not any(other.runs(Line(line.path, there or 0)) for other, there in earlier):
                label = f"{percent(seconds / step)} of the step{remark}{', at guessed sizes' * bool(summary.guessed)}"
                yield Hint(number, label, f"{duration(seconds)} of {duration(step)} in {_name(summary)}")


def _name(summary: TargetSummary) -> str:
    name = summary.name if summary.origin == "declared" else summary.call or summary.name
    return printable(name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}...")


def _section(summary: TargetSummary, facts: LineFacts, as_markdown: bool) -> str:
    """The user's text stands only in code, where it can make no link or markup."""
    mesh = " x ".join(f"{name}={size}" for name, size in (summary.mesh or {}).items())
    title = [_name(summary), f"{summary.chip_file or summary.slice or summary.chip}{f' ({mesh})' * bool(mesh)}"]
    figures = [f"Time: {_time(facts, summary)}", f"Memory: {_memory(facts, summary)}"]
    table = [*_table(facts.arrays, has_mesh=bool(mesh)), *map(_matmul, facts.matmuls[:_MOST_MATMULS])]
    table += [f"guessed: {'; '.join(summary.guessed)}"] * bool(summary.guessed)
    table += [f"not priced: {', '.join(summary.unpriced)}"] * bool(summary.unpriced)
    title, table = ([printable(each).replace("`", "'") for each in texts] for texts in (title, table))
    if as_markdown:
        title, figures = [f"`{each}`" for each in title], [f"- {each}" for each in figures]
        table = table and ["```text", *table, "```"]
    heading = f"{title[0]} on {title[1]}, estimated{' for each device' * bool(mesh)}"
    return "\n\n".join("\n".join(block) for block in ([heading], figures, table) if block)


def _time(facts: LineFacts, summary: TargetSummary) -> str:
    step, own, under = summary.seconds or 0, facts.own, facts.seconds_under

    def share(seconds: float) -> str:
        return f"{duration(seconds)}, {percent(seconds / step)} of the step"

    if not step or not (own.seconds or under):
        return "none of its own, since its ops are free or fused into other lines' kernels"
    parts = []
    if own.seconds:
        parts.append(f"{share(own.seconds)}, bound by {_BOUND_BY.get(own.bound or '', 'the host')}")
    if own.padding:
        parts.append(f"{percent(own.padding)} of its MXU work is padding")
    if under > own.seconds * 1.01:
        parts.append(f"{share(under)}, with the code that it calls")
    return "; ".join(parts)


def _memory(facts: LineFacts, summary: TargetSummary) -> str:
    peak = f"the peak of {memory(summary.peak_bytes or 0)}"
    held = f"holds {memory(facts.bytes_at_peak) if facts.bytes_at_peak else 'nothing'} at {peak}"
    return held + f"; reads and writes {memory(facts.own.traffic_bytes)}" * bool(facts.own.traffic_bytes)


def _table(arrays: Sequence[LineArray], *, has_mesh: bool) -> Iterator[str]:
    rows = [["array", "padded to", "size", "sharding" * has_mesh]] * bool(arrays)
    for array in arrays[:_MOST_ARRAYS]:
        padded = _shape(array.padded) if array.padded else "-"
        rows.append([str(array.tensor), padded, memory(array.stored_bytes), _sharding(array) * has_mesh])
    widths = [max(map(len, column)) for column in zip(*rows)]
    yield from ("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)
    if more := len(arrays[_MOST_ARRAYS:]):
        yield f"and {more} more"


def _shape(sizes: Sequence[float]) -> str:
    return f"[{','.join(str(round(size)) for size in sizes)}]"


def _sharding(array: LineArray) -> str:
    if not array.spec or not any(array.spec):
        return "per device" if array.spec is None else "replicated"
    names = (tuple(axis.name for axis in axes or ()) for axes in array.spec)
    spec = ", ".join(repr(each if len(each) > 1 else each[0] if each else None) for each in names)
    ways = (math.prod(axis.size for axis in axes or ()) for axes in array.spec)
    return f"P({spec}) of {_shape([size * each for size, each in zip(array.tensor.shape, ways)])}"


def _matmul(matmul: LineMatmul) -> str:
    (m, k, n), shape = matmul.padded, matmul.shape
    k *= math.ceil(shape.taps)
    product = f"{_shape((m, k))} @ {_shape((k, n))}"
    if shape.convolution:
        return f"{matmul.left} * {matmul.right} runs as {product} a pixel"
    return f"{matmul.left} @ {matmul.right} runs as {product}"
