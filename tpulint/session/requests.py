"""Decides whether a file is traced, and what a worker is told about it."""

import ast
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.diagnostics.report import FileRemark
from tpulint.protocol.messages import Job
from tpulint.session.cache import cache_folder
from tpulint.session.compiling import with_request
from tpulint.session.interpreter import candidate_interpreters
from tpulint.session.settings import Calls, Settings
from tpulint.session.workers import TraceRequest, TraceResult
from tpulint.source.survey import survey

NOTHING_FOUND = "it has no module, jitted function or script call that tpulint recognises"
_TEST_FILE = re.compile(r"test_.*|.*_test|conftest")


def request_for(
    path: Path, tree: ast.Module, settings: Settings, calls: Calls, named: bool
) -> TraceRequest | list[FileRemark]:
    """For a file that is passed over, what there is to say about that."""
    found, shown = survey(tree), display_path(path)
    if not (calls or named or found.may_hold_model):
        return [FileRemark(shown, "no model in", shown)] if found.uses_jax else []
    if not (calls or named or found.has_hook) and _TEST_FILE.fullmatch(path.stem):
        return [FileRemark(shown, "skipped tests (name one to lint it)", shown)]
    job = Job(str(path), str(settings.root), calls, found.has_hook, settings.tpu.name, settings.train, settings.timeout)
    job = replace(job.on(settings.tpu), cache=cache_folder(settings), max_memory=settings.max_memory)
    return TraceRequest(
        with_request(job, settings), candidate_interpreters(settings.python, settings.root), found.libraries
    )


def interpreter_remarks(deliveries: Iterable[TraceResult]) -> list[FileRemark]:
    texts = dict.fromkeys(f"{why}, so {d.python} was used" for d in deliveries for why in d.passed_over)
    return [FileRemark("", "passed over", text) for text in texts]
