"""Shows progress, and sends the report where it was asked for."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tpulint.base.atomic import write_atomically
from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.base.text import printable
from tpulint.cli.streams import Commands
from tpulint.diagnostics.report import Report
from tpulint.report import concise, full, github, gitlab, json, markdown, sarif, statistics
from tpulint.session.files import SOURCE_SUFFIXES
from tpulint.session.progress import Progress
from tpulint.session.settings import Settings

_FORMATS: dict[str, Callable[[Report], str]] = {
    "concise": concise.as_text,
    "json": json.as_text,
    "github": github.as_text,
    "gitlab": gitlab.as_text,
    "sarif": sarif.as_text,
    "markdown": markdown.as_text,
}


class Display(Progress):
    """Without a terminal it shows only compiles, which can take minutes, as lines on stderr."""

    def __init__(self, template: str, show: Callable[[str], None] | None = None) -> None:
        self._template, self._show, self._begun = template, show, itertools.count(1)

    def show(self, text: str) -> None:
        if self._show:
            self._show(text)

    def tracing(self, path: str, total: int) -> None:
        self.doing(self._template.format(path=path, number=next(self._begun), total=total))

    def running(self, script: str) -> None:
        self.doing(f"Running {script} (Ctrl-C reports so far)")

    def compiling(self, what: str) -> None:
        if self._show:
            super().compiling(what)
        else:
            print(printable(f"Compiling {what}"), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_display(template: str = "Tracing {path} ({number} of {total})") -> Iterator[Display]:
    if not sys.stderr.isatty():
        yield Display(template)
        return
    from rich import progress

    columns = progress.TextColumn("{task.description}", markup=False), progress.TimeElapsedColumn()
    with progress.Progress(progress.SpinnerColumn(), *columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("Reading files", total=None)
        yield Display(template, lambda text: display.update(task, description=printable(text), refresh=True))


def write_report(report: Report, settings: Settings, *, verbose: bool) -> None:
    plain = _FORMATS.get(settings.output_format)
    if settings.statistics:
        plain = functools.partial(statistics.as_text, as_json=settings.output_format == "json")
    if settings.output_format == "github":
        add_step_summary(github.step_summary(report))
    text = plain(report) if plain else full.render(report, verbose=verbose)
    send(Commands(text) if plain is github.as_text else text, settings.output_file)


def add_step_summary(markdown: str) -> None:
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8") as file:
                file.write(markdown)
        except OSError as error:
            print(printable(f"tpulint: cannot add to the step summary {summary}: {error.strerror}"), file=sys.stderr)


def send(report: str | Text, file: Path | None) -> None:
    if isinstance(report, Text) and not file:
        Console(soft_wrap=True).print(report)
        return
    text = report.plain + "\n" if isinstance(report, Text) else report
    if not file:
        sys.stdout.write(text)
        return
    try:
        write_file(file, text)
    except UsageError as error:
        sys.stdout.write(text)
        raise UsageError(f"{error} The report is above.") from None


def check_destination(option: str, file: Path | None) -> None:
    """Before the trace, which can take a while."""
    if file and file.suffix in SOURCE_SUFFIXES:
        name = display_path(file)
        raise UsageError(f"{option} takes the file to write, and {name} is source code. Name another after it.")


def write_file(file: Path, text: str) -> None:
    data = text.encode(errors="replace")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        is_stream = file.is_relative_to("/dev") or (file.exists() and not file.is_file())
        if is_stream or not os.access(file.parent, os.W_OK):
            file.write_bytes(data)
        else:
            write_atomically(file, data)
    except OSError as error:
        raise UsageError(f"cannot write {display_path(file)}: {error.strerror}.") from None
