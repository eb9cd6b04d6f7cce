"""Shows progress, and sends the report where it was asked for."""

import contextlib
import itertools
import sys
from collections.abc import Iterator

from rich.console import Console

from tpulint.engine.check import Progress
from tpulint.engine.settings import Settings
from tpulint.errors import UsageError
from tpulint.report import Report, concise, full, github, json
from tpulint.report.text import printable

_FORMATS = {"concise": concise.as_text, "json": json.as_text, "github": github.as_text}


@contextlib.contextmanager
def progress_display(*, enabled: bool) -> Iterator[Progress]:
    if not enabled:
        yield lambda path, total: None
        return
    from rich import progress

    columns = progress.TextColumn("{task.description}", markup=False), progress.TimeElapsedColumn()
    with progress.Progress(progress.SpinnerColumn(), *columns, console=Console(stderr=True), transient=True) as display:
        task, begun = display.add_task("Reading files", total=None), itertools.count(1)

        def show(path: str, total: int) -> None:
            text = f"Tracing {path} ({next(begun)} of {total})" if total else f"Running {path} (Ctrl-C reports so far)"
            display.update(task, description=printable(text), refresh=True)

        yield show


def write_report(report: Report, settings: Settings, *, verbose: bool) -> None:
    plain = _FORMATS.get(settings.output_format)
    if not plain and not settings.output_file:
        Console(soft_wrap=True).print(full.render(report, verbose=verbose))
        return
    text = plain(report) if plain else full.as_text(report, verbose=verbose)
    if not settings.output_file:
        sys.stdout.write(text)
        return
    try:
        settings.output_file.parent.mkdir(parents=True, exist_ok=True)
        settings.output_file.write_text(text, encoding="utf-8")
    except OSError as error:
        sys.stdout.write(text)
        raise UsageError(f"cannot write {settings.output_file}: {error.strerror}. The report is above.") from None
