"""The one way from what the user names to programs and findings, for every command."""

import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tpulint.base.dependencies import Dependencies, state_of
from tpulint.base.errors import UsageError
from tpulint.base.paths import display_path
from tpulint.diagnostics.findings import Finding
from tpulint.diagnostics.merging import across_targets, distinct, with_source_findings
from tpulint.diagnostics.report import FileRemark, Report
from tpulint.protocol.observations import Script
from tpulint.session import cache
from tpulint.session.config import Config
from tpulint.session.coverage import is_declared_in_vain, unchecked_folders
from tpulint.session.declared import declared_commands, targets_named, targets_of_file
from tpulint.session.files import collect_files
from tpulint.session.progress import Progress
from tpulint.session.results import TargetResult, unused_in
from tpulint.session.scripts import path_of, source_of
from tpulint.session.settings import Settings
from tpulint.session.target import Target
from tpulint.source.files import Sources

# A cached run is mostly imports, so the workers, the cost model and the rules load only when they are needed.
if TYPE_CHECKING:
    from tpulint.session.server import Warm
    from tpulint.session.tracing import Tracer, Tracing
    from tpulint.session.workers import WorkerPool


class Selection(NamedTuple):
    """What the user named."""

    paths: Sequence[str] = ()
    calls: Mapping[Path, Sequence[str]] = {}
    """By file, targets that take the place of all others."""
    scripts: Sequence[Script] = ()
    in_hook: bool = False
    """The files were named by pre-commit, and the declared targets are wanted too."""
    names: Sequence[str] = ()
    """Of targets in the settings. The paths then only say whose settings."""
    data: str = ""
    """The batch of every command."""

    @property
    def folder(self) -> Path:
        """Whose settings govern the run as a whole: its output and its exit code."""
        return Path(os.path.commonpath([*map(os.path.abspath, self.paths), *map(path_of, self.scripts)]))


class Session:
    def __init__(
        self,
        config: Config,
        progress: Progress | None = None,
        *,
        repeats: int = 1,
        pool: "WorkerPool | None" = None,
        warm: "Warm | None" = None,
    ) -> None:
        """With `repeats`, the workers stay up, since the same targets will be traced about that many times.

        An editor or a watch lends a `pool` that outlives the session, on the terms in `warm`.
        """
        self.config, self.progress, self._repeats = config, progress or Progress(), repeats
        self._pool, self._warm = pool, warm
        self.problems: list[str] = []
        """What is wrong with the paths that lead nowhere."""
        self.skipped: list[FileRemark] = []
        """What a walk passed by, though the user had not asked it to."""
        self.recalled: dict[Target, Dependencies] = {}
        """In a warm session, what went into each result that came from the cache."""
        self.tracings: list[Tracing] = []
        """In a warm session, those behind the other results."""
        self._folders: list[Path] = []
        self._tracer: Tracer | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        if self._tracer:
            self._tracer.close()

    def targets(self, selection: Selection, config: Config | None = None) -> list[Target]:
        """With the session's settings, unless others are given."""
        config = config or self.config
        if selection.names:
            settings = config.settings_for(selection.folder)
            targets = [each for name in selection.names for each in targets_named(name, settings, config)]
        else:
            targets = self._targets_in_paths(selection, config)
        places = ((path_of(script), script) for script in selection.scripts)
        targets += [Target(path, config.settings_for(path), script=script) for path, script in places]
        if not selection.data:
            return targets
        if not any(target.script for target in targets):
            raise UsageError("--data is the batch of a command, and there is none here. Add --command 'train.py ...'.")
        return [replace(t, script=replace(t.script, data=selection.data)) if t.script else t for t in targets]

    def _targets_in_paths(self, selection: Selection, config: Config) -> list[Target]:
        files, problems, self.skipped = collect_files(selection.paths, config, with_declared=selection.in_hook)
        self._folders = [Path(os.path.abspath(path)) for path in selection.paths if os.path.isdir(path)]
        without_calls = [path for path in selection.paths if not selection.calls.get(Path(os.path.abspath(path)))]
        commands = declared_commands(without_calls, config, problems, every=selection.in_hook)
        self.problems, run = list(dict.fromkeys(problems)), {source_of(each.script) for each in commands if each.script}
        targets = []
        for path, named in files.items():
            settings, given = config.settings_for(path), selection.calls.get(path, ())
            if given or settings.no_trace:
                targets.append(Target(path, settings, named and not selection.in_hook, settings.calls_in(path, given)))
            elif path not in run or settings.targets_in(path):
                # Beside a script's command, discovery would only add the same calls at their default sizes.
                targets += targets_of_file(path, config, named=named and not selection.in_hook)
        return targets + commands

    def trace(self, targets: Sequence[Target]) -> "list[Tracing]":
        """Starts them all at once, so that they share the cores."""
        from tpulint.session.tracing import Tracer

        if not self._tracer or self._repeats == 1:
            self.__exit__()
            self._tracer = Tracer(self.progress, self._repeats, self._pool, self._warm)
        return self._tracer.start(targets)

    def lint(self, targets: Sequence[Target], settings: Settings) -> Report:
        linted = {os.path.realpath(target.path) for target in targets if target.is_file}
        by_target = {}
        for target, result, read in _cached(targets, linted):
            by_target[target] = result
            if self._warm:
                self.recalled[target] = read
        if rest := [target for target in targets if target not in by_target]:
            by_target.update(zip(rest, self.lint_anew(rest, linted)))
        return self.report({target: by_target[target] for target in targets}, settings)

    def lint_anew(self, targets: Sequence[Target], linted: Collection[str]) -> list[TargetResult]:
        """Only the traces may come from the cache. `linted` has the real paths of the files whose comments count."""
        started = self.trace(targets)
        if self._warm:
            self.tracings += started
        # Only now, so that the rules load while the workers import jax.
        from tpulint.session.linting import lint_each

        return lint_each(started, self.config, linted)

    def report(self, by_target: Mapping[Target, TargetResult], settings: Settings) -> Report:
        targets, results, sources = list(by_target), list(by_target.values()), Sources()
        files = {target.path: None for target in targets if target.is_file}
        traced = [*(each for result in results for each in result.findings), *_unused_suppressions(by_target, sources)]
        traced += unchecked_folders(self._folders, by_target, self.config, sources)
        remarks = [*self.skipped, *(remark for result in results for remark in result.remarks)]
        if any(target.script for target in targets):
            # The user has said how the project is run.
            remarks = [remark for remark in remarks if remark.kind != "not applied"]
            imported = {display_path(path) for result in results for path in result.imported}
            remarks = [remark for remark in remarks if remark.kind != "no model in" or remark.path not in imported]
        from_source = distinct(each for result in results for each in result.from_source)
        return Report(
            chip=settings.tpu.name,
            targets=tuple(summary for result in results for summary in result.targets),
            findings=across_targets(with_source_findings(traced, from_source)),
            problems=(*self.problems, *(problem for result in results for problem in result.problems)),
            remarks=tuple(dict.fromkeys(remarks)),
            files=len(files) + sum(not target.is_file for target in targets),
            traced=not settings.no_trace,
            incomplete=bool(self.problems)
            or any(result.is_incomplete or is_declared_in_vain(t, result) for t, result in by_target.items()),
            sources=sources,
            paths=(*map(str, files), *(path for result in results for path in result.imported)),
            printed="".join(result.printed for result in results),
            guard=next((result.guard for result in results if result.guard), None),
            interrupted=any(result.interrupted for result in results),
        )


def _cached(targets: Sequence[Target], linted: Collection[str]) -> Iterator[tuple[Target, TargetResult, Dependencies]]:
    # Files share most of what they read: the libraries.
    state_now = functools.cache(state_of)
    for target in targets:
        entry = target.cache_entry()
        if entry and (kept := cache.load(entry, state_now)) and kept[0].unexamined.isdisjoint(linted):
            yield target, *kept


def _unused_suppressions(results: Mapping[Target, TargetResult], sources: Sources) -> Iterator[Finding]:
    for target, result in results.items():
        if result.suspects:
            from tpulint.rules.coverage.unused_suppression import RULE, unused
            from tpulint.session.judging import Judge

            real = os.path.realpath(target.path)
            witnesses = (each for other in results.values() for each in other.witnesses.get(real, ()))
            found = unused_in(str(target.path), result.suspects, witnesses)
            # A bare `ignore` would silence the very finding that it is unused.
            judge = Judge(target.settings, sources, "source", heeds_comments=False)
            yield from judge.findings((RULE, unused(each.place, each.codes)) for each in found)
