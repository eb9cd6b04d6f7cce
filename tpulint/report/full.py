"""The terminal report. Every piece is a rich Text, so nothing that the user wrote is read as markup."""

from collections.abc import Iterator

from rich.text import Text

from tpulint.base.text import printable
from tpulint.base.units import count, decimal, duration, memory, percent, plural
from tpulint.diagnostics.findings import NO_OPTIMIZER, CompilerSummary, Finding, TargetSummary
from tpulint.diagnostics.report import Report
from tpulint.ir.primitives import COUNTED
from tpulint.report import figures
from tpulint.report.code_frame import COLOURS, code_frame
from tpulint.report.concise import one_line

_BAR_CELLS = 10
_EIGHTHS = " ▏▎▍▌▋▊▉"
_LONGEST_TITLE = 100
_GUARDS = {
    "namespace": "Linux namespaces, with a scratch copy of the files",
    "landlock": "the kernel's Landlock, which denies writes",
    "python": "Python's hooks alone, which native code goes past",
}
_BRIEF_ITEMS = 3
_FULL_SHARE, _NETWORK_SHARE = 0.5, 0.1
_MANY_TARGETS, _MANY_NOTES = 6, 15


def as_text(report: Report, *, verbose: bool = False) -> str:
    return render(report, verbose=verbose).plain + "\n"


def render(report: Report, *, verbose: bool = False) -> Text:
    sections = [
        list(code_frame(finding, report.sources, in_target=_model_of(finding, report)))
        for finding in report.findings
        if finding.severity != "note"
    ]
    sections.append(list(_notes([finding for finding in report.findings if finding.severity == "note"], verbose)))
    traced = [target for target in report.targets if target.status == "traced"]
    if len(traced) > _MANY_TARGETS and not verbose:
        summaries = list(_table(traced))
    else:
        summaries = [line for target in traced for line in _summary(target, report.files > 1, verbose)]
    sections.append([*summaries, *_remarks(report, verbose), Text(report.closing_line(), "bold")])
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines)


def _model_of(finding: Finding, report: Report) -> str | None:
    if len(report.targets) < 2 or not finding.target or finding.code == "TPU001":
        return None
    others = len(finding.cost.get("other_targets", ()))
    return _title(finding.target) + (f", and {plural(others, 'other')}" if others else "")


def _title(text: str) -> str:
    return text if len(text) <= _LONGEST_TITLE else f"{text[:45]} ... {text[-50:]}"


def _note(finding: Finding) -> Text:
    place = printable(f" {finding.span}: ")
    return Text.assemble((f"note[{finding.code}]", COLOURS["note"]), (place, "dim"), printable(one_line(finding)))


def _notes(notes: list[Finding], verbose: bool) -> Iterator[Text]:
    """In a long list, those that tell of a model which was not traced are never left out."""
    shown = [note for index, note in enumerate(notes) if verbose or index < _MANY_NOTES or note.code == "TPU001"]
    yield from map(_note, shown)
    if len(shown) < len(notes):
        yield Text(f"... and {plural(len(notes) - len(shown), 'cheaper note')} (-v lists them)", "dim")


def _table(targets: list[TargetSummary]) -> Iterator[Text]:
    names = [printable(f"{target.path}  {_title(target.name)}") for target in targets]
    width = min(_LONGEST_TITLE, max(map(len, names)))
    ranges = [figures.time_range(target) if target.seconds else "" for target in targets]
    room = max(map(len, ["Likely", *ranges]))
    yield Text(
        f"{'Model':{width}}  Useful MXU work  Estimate  {'Likely':>{room}}  (-v shows the calls and what was assumed)",
        "bold",
    )
    for name, likely, target in zip(names, ranges, targets):
        useful = _useful(target)
        work = Text(f"{'none':15}") if useful is None else _bar(useful) + f" {int(useful * 100):3}%"
        doubts = ["guessed sizes"] if target.guessed else []
        if any(each.startswith(NO_OPTIMIZER) for each in target.assumed):
            doubts.append("without the optimizer")
        if target.unpriced:
            doubts.append(f"not priced: {', '.join(target.unpriced)}")
        line = Text.assemble(
            f"{name:{width}}  ",
            work,
            f"  {duration(target.seconds or 0):>8}  {likely:>{room}}  ",
            ("; ".join(doubts), "dim"),
        )
        line.rstrip()
        yield line


def _useful(target: TargetSummary) -> float | None:
    return (
        target.matmul_flops / target.padded_matmul_flops if target.matmul_flops and target.padded_matmul_flops else None
    )


def _bar(share: float) -> Text:
    whole, part = divmod(int(share * _BAR_CELLS * 8), 8)
    filled = "█" * whole + _EIGHTHS[part].strip()
    colour = "green" if share >= 0.9 else "yellow" if share >= 0.6 else "red"
    return Text.assemble((filled, colour), ("░" * (_BAR_CELLS - len(filled)), "dim"))


def _summary(target: TargetSummary, with_path: bool, verbose: bool) -> Iterator[Text]:
    title = target.name if target.origin == "declared" else target.call or target.name
    place = f"  {target.path}" if with_path else ""
    if target.calls and target.compiles:
        place += f"  {plural(target.calls, 'call')}, {plural(target.compiles, 'compile')}"
    yield Text.assemble((printable(title if verbose else _title(title)), "bold"), (printable(place), "dim"))
    line = Text(f"  {target.slice or target.chip}{_mesh(target)}  ")
    if useful := _useful(target):
        line += Text.assemble("MXU work ", _bar(useful), f" {int(useful * 100)}% useful")
        line += f"  {decimal(target.matmul_flops or 0, 'FLOP')}"
    else:
        line += "no MXU work"
    line += f"  estimated {duration(target.seconds or 0)}"
    line += f" ({figures.time_range(target)}), {figures.bound_name(target)}-bound" * bool(target.seconds)
    estimated_peak = (target.estimated or {}).get("peak_bytes")
    line += f", peak {memory((target.peak_bytes or 0) if estimated_peak is None else estimated_peak)}"
    yield line + " (tight)" * (target.fit == "tight" and estimated_peak is None)
    yield from (Text(printable(f"  {each}")) for each in _figures(target, verbose) if each)
    if target.compiler:
        yield Text(printable(f"  compiler: {_compiled(target, target.compiler)}"))
    counts = target.op_counts or {}
    if any(counts.get(kind) for kind in COUNTED):
        yield Text("  " + ", ".join(f"{counts[kind]:,} {kind}" for kind in COUNTED if counts.get(kind)), "dim")
    for heading, items in (
        ("found", target.found),
        ("guessed", target.guessed),
        ("assumed", target.assumed),
        ("not priced", target.unpriced),
    ):
        if items:
            yield Text(printable(f"  {heading}: {_listed(list(items), verbose)}"), "dim")


def _figures(target: TargetSummary, verbose: bool) -> Iterator[str]:
    """Memory and collectives get a line where they could decide something."""
    if target.parameters and target.role != "init":
        parts = [f"{count(target.parameters)} parameters", *figures.rates(target)]
        parts += [f"MFU {percent(target.mfu or 0)}"] * bool(target.mfu)
        parts += [f"{figures.dollars(target.dollars_per_hour or 0)} an hour"] * (target.dollars_per_hour is not None)
        yield "in all: " * bool(target.mesh) + ", ".join(parts)
    is_full = sum((target.memory or {}).values()) >= _FULL_SHARE * (target.hbm_bytes or 0)
    if (roles := figures.memory_by_role(target)) and (verbose or is_full or target.host_bytes):
        yield f"memory: {roles}"
    rows, share = target.collectives or (), (target.network_seconds or 0) / (target.seconds or 1)
    for row in rows if verbose else rows[:1] if share >= _NETWORK_SHARE else ():
        place = f" at {row['path']}:{f'cell {cell}:' if (cell := row['cell']) else ''}{row['line']}" * bool(row["path"])
        what = f"{row['kind']} over {figures.axes_of(row)}{place}"
        times = f"{duration(row['exposed_seconds'])} exposed of {duration(row['seconds'])}"
        yield (
            f"{what}: {memory(row['bytes'])}, {times}"
            if verbose
            else f"collectives: {percent(share)} of the time, led by {what}"
        )


def _mesh(target: TargetSummary) -> str:
    axes = " x ".join(f"{name}={size}" for name, size in (target.mesh or {}).items())
    return printable(f" ({axes}), each device:") if axes else ""


def _compiled(target: TargetSummary, compiler: CompilerSummary) -> str:
    peak = f"peak {memory(target.peak_bytes or 0)}" + " (tight)" * (target.fit == "tight")
    if compiler.status == "failed":
        return "no answer, so only the estimates stand"
    if compiler.status == "refused":
        return f"refused, {peak}" if target.estimated else "refused"
    copied = sum(row["bytes"] for row in compiler.copies or ())
    parts = [peak, f"{memory(copied)} of copies through HBM" if copied else "no copies through HBM"]
    if collectives := compiler.collectives:
        runs, size = sum(row["runs"] for row in collectives), sum(row["runs"] * row["bytes"] for row in collectives)
        parts.append(f"{plural(runs, 'collective')} of {memory(size)}")
    return ", ".join(parts)


def _listed(items: list[str], verbose: bool) -> str:
    if verbose or len(items) <= _BRIEF_ITEMS:
        return "; ".join(items)
    return f"{'; '.join(items[:_BRIEF_ITEMS])}; and {len(items) - _BRIEF_ITEMS} more (-v lists them)"


def _remarks(report: Report, verbose: bool) -> Iterator[Text]:
    for kind in dict.fromkeys(remark.kind for remark in report.remarks):
        remarks = [remark for remark in report.remarks if remark.kind == kind]
        placed = kind == "skipped" or (verbose and kind == "stood in for")
        items = [f"{r.path}: {r.text}" if placed and r.path and report.files > 1 else r.text for r in remarks]
        yield Text(printable(f"{kind.capitalize()}: {_listed(list(dict.fromkeys(items)), verbose)}"), "dim")
    is_run = any(target.origin == "observed" for target in report.targets)
    if report.guard and (verbose or is_run or report.guard != "namespace"):
        yield Text(f"Guard: {_GUARDS[report.guard]}", "dim")
