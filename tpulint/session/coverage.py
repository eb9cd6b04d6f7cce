"""Finds the folders whose models all went unchecked. It goes by the results alone, so a cached run finds them too."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import Finding
from tpulint.session.config import Config
from tpulint.session.results import TargetResult
from tpulint.session.target import Target
from tpulint.source.files import Sources


def unchecked_folders(
    folders: Iterable[Path], results: Mapping[Target, TargetResult], config: Config, sources: Sources
) -> Iterator[Finding]:
    for folder in folders:
        # A script may reach the models of any folder.
        inside = [result for target, result in results.items() if target.script or target.path.is_relative_to(folder)]
        # A model whose TPU001 is ignored or suppressed is one that the user does not expect to be checked.
        untraced = [finding for result in inside for finding in result.findings if finding.code == "TPU001"]
        if untraced and not any(result.is_incomplete or _has_checked(result) for result in inside):
            from tpulint.rules.coverage.nothing_checked import RULE, none_traced
            from tpulint.session.judging import Judge

            shown = display_path(folder)
            first = next(each.path for result in inside for each in result.targets or result.findings)
            problem = none_traced("this folder" if shown == "." else shown, len(untraced), first)
            yield from Judge(config.settings_for(folder), sources, "source").findings([(RULE, problem)])


def _has_checked(result: TargetResult) -> bool:
    """A trace that stopped on a fault which a rule reports, such as a data-dependent shape, was a check too."""
    explained = {finding.target for finding in result.findings if not finding.code.startswith("TPU0")}
    return any(each.role != "init" if each.status == "traced" else each.name in explained for each in result.targets)
