"""Finds the folders whose models all went unchecked. It goes by the results alone, so a cached run finds them too."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.report import FileRemark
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
        # Without the package that its base class comes from, a model is not even recognised.
        lacking = [] if untraced else [remark for result in inside if (remark := _lacks_package(result))]
        if (untraced or lacking) and not any(result.is_incomplete or _has_checked(result) for result in inside):
            from tpulint.rules.coverage.nothing_checked import RULE, none_recognised, none_traced
            from tpulint.session.judging import Judge

            shown = display_path(folder)
            where = "this folder" if shown == "." else shown
            if untraced:
                first = next(each.path for result in inside for each in result.targets or result.findings)
                problem = none_traced(where, len(untraced), first)
            else:
                problem = none_recognised(where, lacking[0].path, lacking[0].text)
            yield from Judge(config.settings_for(folder), sources, "source").findings([(RULE, problem)])


def _lacks_package(result: TargetResult) -> FileRemark | None:
    return None if result.targets else next((each for each in result.remarks if each.kind == "stood in for"), None)


def is_declared_in_vain(target: Target, result: TargetResult) -> bool:
    """The settings list the file with no call, and none of its models could be checked."""
    is_listed = target.is_file and target.named and not target.calls and target.settings.targets_in(target.path)
    return bool(is_listed) and not target.settings.no_trace and not _has_checked(result)


def _has_checked(result: TargetResult) -> bool:
    """A trace that stopped on a fault which a rule reports, such as a data-dependent shape, was a check too."""
    explained = {finding.target for finding in result.findings if not finding.code.startswith("TPU0")}
    return any(each.role != "init" if each.status == "traced" else each.name in explained for each in result.targets)
