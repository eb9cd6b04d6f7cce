"""`--baseline` and `--write-baseline`, for the commands that report findings."""

import argparse
import os
import sys
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.base.text import printable
from tpulint.base.units import plural
from tpulint.diagnostics.baseline import Accepted, read_baseline, without_known, write_baseline
from tpulint.diagnostics.report import Report
from tpulint.session.settings import Settings

_DEFAULT_NAME = "tpulint-baseline.json"


def add_baseline_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baseline", metavar="FILE", help="report only findings that are new, or worse than in this")
    parser.add_argument(
        "--write-baseline",
        nargs="?",
        const="",
        metavar="FILE",
        help=f"accept all findings (default: the --baseline file, or {_DEFAULT_NAME})",
    )


class Baseline:
    """It is read before the run, so that a bad one costs no time and is never written over."""

    def __init__(self, settings: Settings, to_write: str | None) -> None:
        self._writes, self._enables = to_write is not None, settings.enables
        self._path = Path(os.path.abspath(to_write)) if to_write else settings.baseline
        if self._writes and not self._path:
            self._path = settings.root / _DEFAULT_NAME
        is_new = self._writes and self._path and not self._path.exists()
        self._accepted = read_baseline(self._path) if self._path and not is_new else Accepted()

    def applied(self, report: Report) -> Report:
        if not self._path:
            return report
        name = display_path(self._path)
        if self._writes and report.incomplete:
            print(printable(f"tpulint: {name} was not written, since not everything was linted"), file=sys.stderr)
        elif self._writes:
            self._accepted = write_baseline(self._path, report, self._accepted, self._enables)
            print(printable(f"Wrote {plural(len(self._accepted.entries), 'finding')} to {name}."), file=sys.stderr)
        # What stops a run with status 2 must stay in sight.
        entries = [
            entry for entry in self._accepted.entries if not (report.incomplete and entry.code.startswith("TPU0"))
        ]
        return without_known(report, self._accepted._replace(entries=entries), self._path.parent)
