"""Decides what to lint for the files that are open, and says why where a model is left untraced."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import Finding, Severity
from tpulint.lsp.documents import Document
from tpulint.lsp.options import Options
from tpulint.rules.coverage.untraced_model import RULE
from tpulint.session.config import Config, project_root
from tpulint.session.files import collect_files
from tpulint.session.session import Selection, Session
from tpulint.session.settings import Settings
from tpulint.session.target import Target
from tpulint.session.tracing import TEST_FILE
from tpulint.session.watching import Inputs
from tpulint.source.span import Span
from tpulint.source.survey import survey
from tpulint.source.text import SourceText, Unreadable, read_or_empty

_LIBRARIES = {"site-packages", "dist-packages"}


class Wanted(NamedTuple):
    target: Target
    config: Config
    folder: Path
    """In which its code runs."""
    is_open: bool

    @property
    def key(self) -> object:
        target = self.target
        return target.path, target.calls, target.skip, target.script, target.name, repr(target.settings.tpu)

    @property
    def terms(self) -> object:
        """All else on which its result depends."""
        return repr(self.target.settings.for_one_file()), self.target.named, self.folder


@dataclass
class Plan:
    inputs: Inputs
    wanted: dict[object, Wanted] = field(default_factory=dict)
    settings: dict[str, Settings] = field(default_factory=dict)
    """By real path, for each open file that is linted."""
    untraced: dict[str, str] = field(default_factory=dict)
    """By real path, why an open file's code is not run."""
    faults: list[Finding] = field(default_factory=list)


def unchecked(path: str | Path, message: str, severity: Severity = "note", code: str = RULE.code) -> Finding:
    """On the file's first line."""
    return Finding(code, RULE.name, severity, message, "", Span(display_path(path), end_column=1000), cause=object())


def may_hold_model(source: SourceText) -> bool:
    with contextlib.suppress(Unreadable):
        return survey(source.parse()).may_hold_model
    return False


def make_plan(documents: Iterable[Document], options: Options) -> Plan:
    plan = Plan(Inputs(time.time_ns()))
    for document in documents:
        if document.is_python and _LIBRARIES.isdisjoint(document.path.parts):
            try:
                _add(document, options, plan)
            except UsageError as error:
                plan.settings.setdefault(document.real, Settings(document.path.parent))
                plan.faults.append(unchecked(document.path, f"not traced: {error}", "error"))
                plan.inputs.add_settings(document.path.parent, None, options.config_file)
    return plan


def _add(document: Document, options: Options, plan: Plan) -> None:
    path, forbidden = document.path, options.why_not_run(document.path)
    config = options.config(traces=not forbidden)
    settings, is_saved = config.settings_for(path), os.path.isfile(path)
    plan.inputs.add_settings(path.parent, settings, options.config_file)
    plan.inputs.add_files([path])
    if is_saved and not collect_files([str(path)], config, with_declared=False).files:
        return
    plan.settings[document.real] = settings
    if settings.no_trace or not is_saved:
        plan.untraced[document.real] = forbidden or ("the settings say no-trace" if is_saved else "it is not saved")
    if not is_saved:
        return
    session = Session(config)
    # Any declared target may import this file.
    for target in session.targets(Selection([str(path)], in_hook=True)):
        is_own = os.path.realpath(target.path) == document.real
        if is_own and target.is_file and not target.skip and not TEST_FILE.fullmatch(path.stem):
            target = replace(target, named=target.named or may_hold_model(read_or_empty(str(path))))
        wanted = Wanted(target, config, _working_folder(target.path, options), is_own)
        if is_own or (not settings.no_trace and wanted.key not in plan.wanted):
            plan.wanted[wanted.key] = wanted
    plan.inputs.add_files(each.file for each in settings.targets if not each.file.exists())
    plan.faults += (unchecked(path, problem, "warning") for problem in session.problems)


def _working_folder(path: Path, options: Options) -> Path:
    """Where the user would run it from: its project's folder or the workspace's, whichever is nearer."""
    folders = [project_root(path.parent), *(folder for folder in options.folders if path.is_relative_to(folder))]
    return max((Path(os.path.realpath(folder)) for folder in folders), key=lambda folder: len(folder.parts))
