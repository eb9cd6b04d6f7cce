"""What a run really looked at, which decides whether a baseline's entry is mended or only out of sight."""

import ast
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from tpulint.diagnostics.findings import Finding, TargetSummary
from tpulint.diagnostics.report import Report
from tpulint.source.syntax import words_in
from tpulint.source.text import Unreadable, read_source

How = Literal["source", "guess", "trace", "declared", "run", "compile"]
_FULL_RUN = "by itself"
"""How the remark starts when a script was stopped only because nothing new appeared."""


class Finder(NamedTuple):
    """What gave a finding: a file's source, one of its targets, or its run as a script."""

    how: How
    path: str
    """From the baseline's folder."""
    chip: str = ""
    """Or the slice. With `+train` after it, if the call took gradients."""
    name: str = ""


def relative(path: str, folder: Path) -> str:
    return Path(os.path.relpath(os.path.abspath(path), folder)).as_posix()


class Checked:
    def __init__(self, report: Report, folder: Path) -> None:
        self._report, self._folder = report, folder
        self.paths = {relative(path, folder) for path in report.paths}
        self._targets: dict[str, list[TargetSummary]] = {}
        for target in report.targets:
            self._targets.setdefault(relative(target.path, folder), []).append(target)

    def finders(self, finding: Finding) -> set[Finder]:
        found = set()
        for each in (finding, *finding.merged):
            targets = [target for target in self._report.targets if target.name == each.target]
            if each.basis == "observed" and not targets:
                targets = [target for target in self._report.targets if target.origin == "observed"]
            found |= {self._finder(target, each) for target in targets}
            if not targets:
                found |= {Finder("source", relative(span.path, self._folder)) for span in each.spans}
        return found

    def _finder(self, target: TargetSummary, finding: Finding) -> Finder:
        path = relative(target.path, self._folder)
        if target.origin == "observed":
            return Finder("run", path, _chip(target))
        if finding.basis == "compiler":
            return Finder("compile", path, _chip(target), target.name)
        how: How = "declared" if target.origin == "declared" else "guess" if target.guessed else "trace"
        return Finder(how, path, _chip(target), target.name)

    def has_looked(self, finder: Finder) -> bool:
        """Whether it would have given its finding again, were the fault still there."""
        targets = self._targets.get(finder.path, [])
        if finder.how == "run":
            runs = [target for target in targets if target.origin == "observed"]
            if runs:
                is_whole = not self._stopped_early and all(target.status == "traced" for target in runs)
                return is_whole and _is_alike(runs, finder)
            # A module that `-m` ran has no file.
            return finder.path.endswith(".py") and not self.exists(finder.path)
        if not self.exists(finder.path):
            return True
        if finder.how == "source":
            return finder.path in self.paths and not self._imports_any(finder.path, self._unreadable)
        targets = [target for target in targets if target.origin != "observed"]
        same = [target for target in targets if target.name == finder.name]
        # A one-line target is named by its text, which changes with its sizes.
        same = same or [target for target in targets if "(" in finder.name and _head(target.name) == _head(finder.name)]
        if not same:
            return self._is_removed(finder)
        return all(_stands_for(target, finder) for target in same) and _is_alike(same, finder)

    def _is_removed(self, finder: Finder) -> bool:
        """A target that is not found though its code is still there may only have failed to load."""
        if finder.path not in self.paths or finder.path in self._failed | self._unreadable:
            return False
        if finder.how == "declared" and "(" not in finder.name:
            # Its name need not be in the file. A `--target` hides it, and leaves only names that are calls.
            return any("(" not in target.name for target in self._targets.get(finder.path, ()))
        return _head(finder.name) not in self._words(finder.path) or self._is_fully_discovered(finder)

    def _is_fully_discovered(self, finder: Finder) -> bool:
        """Then a module that is no longer a target has become part of another."""
        targets = self._targets.get(finder.path, [])
        has_gaps = any(each.path and relative(each.path, self._folder) == finder.path for each in self._report.remarks)
        is_sure = all(target.origin == "discovered" and not target.guessed for target in targets)
        return finder.how != "declared" and bool(targets) and is_sure and not has_gaps

    def may_have_missed(self, path: str, traced_before: list[tuple[str, str]]) -> bool:
        """For an entry that does not name its finders: whether any target that went unchecked may reach its file."""
        lost = {file for file, name in traced_before if file in self.paths and self._is_lost(file, name)}
        unchecked = self._failed | self._unreadable | lost
        if self._stopped_early or any(not self.exists(file) for file in self._failed):
            return True
        return path not in self.paths or any(self._imports_any(file, {path}) for file in unchecked)

    def _is_lost(self, path: str, name: str) -> bool:
        names = {_head(target.name) for target in self._targets.get(path, ())}
        return _head(name) not in names and _head(name) in self._words(path)

    def exists(self, path: str) -> bool:
        try:
            os.lstat(self._folder / path)
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)
        return True

    @cached_property
    def _stopped_early(self) -> bool:
        remarks = [remark for remark in self._report.remarks if remark.kind in ("stopped", "tests failed")]
        return self._report.interrupted or any(not remark.text.startswith(_FULL_RUN) for remark in remarks)

    @cached_property
    def _failed(self) -> set[str]:
        return {path for path, targets in self._targets.items() if any(each.status == "failed" for each in targets)}

    @cached_property
    def _unreadable(self) -> set[str]:
        """Not from the findings, since the rule that reports such a file can be turned off."""
        return {path for path in self.paths if self._tree(path) is None}

    def _tree(self, path: str) -> ast.Module | None:
        try:
            return read_source(self._folder / path).parse()
        except Unreadable:
            return None

    def _words(self, path: str) -> set[str]:
        tree = self._tree(path) or ast.Module([], [])
        return words_in(tree) | {getattr(node, "name", "") for node in ast.walk(tree)}

    def _imports_any(self, start: str, wanted: set[str]) -> bool:
        """Directly or not, or by being one of them. It goes by the text, since a broken file has no syntax tree."""
        reached = [start] if wanted else []
        for path in reached:
            if path in wanted:
                return True
            text = self._report.sources.text(str(self._folder / path)).text
            words = set(re.findall(r"\w+", " ".join(re.findall(r"\b(?:from|import)\s+(\([^)]*|.*\([^)]*|.*)", text))))
            # One that cannot be read at all may import anything.
            is_blank = not text and path in self._unreadable
            reached += (each for each in self.paths.difference(reached) if is_blank or _module(each) in words)
        return False


def _chip(target: TargetSummary) -> str:
    return (target.slice or target.chip) + "+train" * (target.role == "training")


def _is_alike(targets: list[TargetSummary], finder: Finder) -> bool:
    """Another chip says nothing of this one, nor does a forward pass of training."""
    return any(finder.chip in (_chip(target), _chip(target).removesuffix("+train")) for target in targets)


def _stands_for(target: TargetSummary, finder: Finder) -> bool:
    """A trace with guessed sizes says nothing of the real ones, nor does an estimate of what the compiler found."""
    if finder.how == "compile" and not (target.compiler and target.compiler.status != "failed"):
        return False
    return target.status == "traced" and not (target.guessed and finder.how in ("trace", "declared"))


def _head(name: str) -> str:
    """`Net` for `Net(dtype=bf16)(bf16[8])`."""
    return re.split(r"\W", name)[0]


def _module(path: str) -> str:
    file = Path(path)
    return file.parent.name if file.stem == "__init__" else file.stem
