"""Runs the source rules on the text in the editor. It runs none of the code."""

import contextlib
import os
from typing import NamedTuple

from tpulint.base.errors import UsageError, own_fault
from tpulint.diagnostics.report import Report
from tpulint.lsp.documents import Document, Documents
from tpulint.lsp.outcomes import Findings, beyond_baseline
from tpulint.lsp.planning import may_hold_model, unchecked
from tpulint.session.settings import Settings
from tpulint.session.source_check import SourceCheck
from tpulint.source.files import Sources


class Reading(NamedTuple):
    found: Findings
    may_hold_model: bool

    def is_current(self, documents: Documents) -> bool:
        return all(documents[real].source == text for real, text in self.found.texts.items() if real in documents)


def typed_sources(documents: Documents) -> Sources:
    return Sources({real: document.data for real, document in documents.items()})


def read_document(document: Document, documents: Documents, settings: Settings) -> Reading:
    """It sees the unsaved text of the other open files too."""
    sources = typed_sources(documents)
    check = SourceCheck(sources)
    try:
        unreadable = check.unreadable(document.path, settings)
        findings = tuple(check.findings(document.path, settings) if unreadable is None else unreadable)
    except Exception as error:
        findings = (unchecked(document.path, f"the source rules met {own_fault(error)}", "warning", "TPU002"),)
    # A bad baseline is reported with the saved files' findings.
    with contextlib.suppress(UsageError):
        findings = beyond_baseline(Report(settings.tpu.name, (), findings, sources=sources), settings).findings
    texts = {os.path.realpath(path): text for path, text in sources.texts.items()} | {document.real: document.source}
    return Reading(Findings(findings, texts), may_hold_model(document.source))
