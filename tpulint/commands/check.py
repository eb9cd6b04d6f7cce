"""Lints files, from their paths to a Report."""

import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpulint.base.dependencies import state_of
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.merging import distinct, merged, once_each, ranked
from tpulint.diagnostics.report import Report
from tpulint.rules.coverage.unused_suppression import unused
from tpulint.session import cache
from tpulint.session.config import Config
from tpulint.session.file_task import FileTask
from tpulint.session.files import collect_files
from tpulint.session.results import FileResult, unused_in
from tpulint.session.settings import Settings
from tpulint.source.files import Sources

Progress = Callable[[str, int], None]
"""Told each file as its turn comes, and how many there are."""


@dataclass
class Check:
    config: Config
    calls: Mapping[Path, Sequence[str]] = field(default_factory=dict)
    """By file, targets that take the place of all others."""
    in_hook: bool = False
    on_compile: Callable[[str], None] = lambda what: None

    def run(self, paths: Sequence[str], settings: Settings, progress: Progress) -> Report:
        files, problems = collect_files(paths, self.config, with_declared=self.in_hook)
        tasks = [self._task(path, named and not self.in_hook) for path, named in files.items()]
        linted = set(map(os.path.realpath, files))
        by_path = dict(_kept(tasks, linted))
        if rest := [task for task in tasks if task.path not in by_path]:
            # Only now, since its imports would slow a cached run.
            from tpulint.session.fresh_check import check_afresh

            by_path.update(zip((task.path for task in rest), check_afresh(rest, linted, progress, self.on_compile)))
        results, sources = [by_path[path] for path in files], Sources()
        findings = [each for result in results for each in result.findings]
        findings += ((each.span, each) for each in self._unused_suppressions(by_path, sources))
        return Report(
            chip=settings.tpu.name,
            targets=tuple(target for result in results for target in result.targets),
            findings=ranked(merged(once_each(findings), distinct(f for each in results for f in each.from_source))),
            problems=tuple(problems),
            remarks=tuple(dict.fromkeys(remark for result in results for remark in result.remarks)),
            files=len(files),
            traced=not settings.no_trace,
            incomplete=bool(problems) or any(result.declared_failed for result in results),
            sources=sources,
            paths=tuple(map(str, files)),
        )

    def _task(self, path: Path, named: bool) -> FileTask:
        settings, given = self.config.settings_for(path), self.calls.get(path, ())
        chips = [] if settings.no_trace else [settings] if given else self.config.by_chip(path)
        by_chip = [(own, own.calls_in(path, given)) for own in chips]
        return FileTask(path, named, settings, settings.calls_in(path, given), by_chip)

    def _unused_suppressions(self, results: Mapping[Path, FileResult], sources: Sources) -> Iterator[Finding]:
        for path, result in results.items():
            if result.suspects:
                real = os.path.realpath(path)
                witnesses = (each for other in results.values() for each in other.witnesses.get(real, ()))
                found = (
                    unused(each.place, each.codes, sources) for each in unused_in(str(path), result.suspects, witnesses)
                )
                yield from self.config.settings_for(path).judged(found)


def _kept(tasks: list[FileTask], linted: Collection[str]) -> Iterator[tuple[Path, FileResult]]:
    # Files share most of what they read: the libraries.
    state_now = functools.cache(state_of)
    for task in tasks:
        if task.entry and (kept := cache.load(task.entry, state_now)) and kept[0].unexamined.isdisjoint(linted):
            yield task.path, kept[0]
