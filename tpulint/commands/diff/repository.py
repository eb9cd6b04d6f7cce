"""What git knows of the base. Nothing here writes to the repository, its index or its working tree."""

import contextlib
import io
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import UsageError, suggest

_GIT = ("git", "--no-optional-locks", "-c", "diff.autoRefreshIndex=false", "-c", "core.fsmonitor=false")
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
"""A git hook sets these, and they would lead every other folder back to its repository."""


class GitError(UsageError):
    pass


def git(folder: Path, *words: str, feed: bytes = b"", variables: Mapping[str, str] = {}) -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            [*_GIT, *words], cwd=folder, input=feed, capture_output=True, env={**environment, **variables}
        )
    except FileNotFoundError:
        raise UsageError("tpulint diff needs git, which is not on the PATH. Install it.") from None
    if done.returncode:
        raise GitError(f"git says: {' '.join(done.stderr.decode(errors='replace').split())}")
    return done.stdout


def names_from(folder: Path, *words: str, variables: Mapping[str, str] = {}) -> list[str]:
    """For a command with `-z`."""
    return [os.fsdecode(name) for name in git(folder, *words, variables=variables).split(b"\0") if name]


class Base(NamedTuple):
    root: Path
    """Of the working tree."""
    name: str
    """As the user gave it."""
    commit: str
    tree: str

    @property
    def label(self) -> str:
        short = self.commit[:7]
        return short if self.commit.startswith(self.name) else f"{self.name} ({short})"

    def contents(self, paths: Sequence[str]) -> dict[str, bytes]:
        """Of those of these absolute paths that were files then."""
        inside = [path for path in paths if Path(path).is_relative_to(self.root) and "\n" not in path]
        asked = "".join(f"{self.tree}:{Path(path).relative_to(self.root).as_posix()}\n" for path in inside)
        answers = io.BytesIO(git(self.root, "cat-file", "--batch", feed=os.fsencode(asked)))
        found: dict[str, bytes] = {}
        for path in inside:
            if header := re.fullmatch(rb"\w+ (\w+) (\d+)\n", answers.readline()):
                data = answers.read(int(header[2]) + 1)[:-1]
                found |= {path: data} if header[1] == b"blob" else {}
        for folder in {inner for path in inside if path not in found and (inner := self._submodule_with(path))}:
            # A new submodule, or a repository that only lies here, has no commit at the base.
            with contextlib.suppress(GitError):
                commit = git(self.root, "rev-parse", f"{self.tree}:{folder.relative_to(self.root).as_posix()}")
                found |= self._replace(root=folder, tree=commit.decode().strip()).contents(inside)
        return found

    def _submodule_with(self, path: str) -> Path | None:
        folders = (folder for folder in reversed(Path(path).parents) if self.root in folder.parents)
        return next((folder for folder in folders if (folder / ".git").exists()), None)

    def changed_paths(self, only: str = "") -> list[str]:
        """Those that may differ in the working tree, staged or not. `only` is a `--diff-filter`."""
        tracked = (
            "diff",
            "-z",
            "--name-only",
            "--no-renames",
            *[f"--diff-filter={only}"] * bool(only),
            self.tree,
            "--",
        )
        untracked = [] if only else names_from(self.root, "ls-files", "-z", "--others", "--exclude-standard")
        return [str(self.root / name) for name in (*names_from(self.root, *tracked), *untracked)]


def find_base(near: Path, name: str) -> Base:
    """`main...` is where the current branch left `main`, as in `git diff`."""
    folder = next(each for each in (near, *near.parents) if each.is_dir())
    if not name or name.startswith("-") or re.search(r"(?<!\.)\.\.(?!\.)|\.\.\..", name):
        raise UsageError(f"--base takes one revision, such as HEAD~1, origin/main or origin/main..., and not {name!r}.")
    try:
        revision = name
        if name.endswith("..."):
            revision = git(folder, "merge-base", name.removesuffix("..."), "HEAD").decode().strip()
        found = git(folder, "rev-parse", f"{revision}^{{commit}}", f"{revision}^{{tree}}", "--show-toplevel")
        commit, tree, root = os.fsdecode(found).removesuffix("\n").split("\n", 2)
    except GitError:
        raise UsageError(_why_missing(folder, name)) from None
    return Base(Path(os.path.realpath(root)), name, commit, tree)


def _why_missing(folder: Path, name: str) -> str:
    try:
        is_shallow = git(folder, "rev-parse", "--is-shallow-repository", "--show-toplevel").startswith(b"true")
    except GitError as error:
        return f"tpulint diff compares with a git revision, and {folder} is in no working tree ({error})."
    start = re.split(r"[~^]|\.\.\.|@\{", name)[0] or "HEAD"
    refs = git(folder, "for-each-ref", "--format=%(refname:short)").decode(errors="replace").split()
    if not _exists(folder, "HEAD") and start == "HEAD":
        return "this repository has no commit yet, so there is nothing to compare with. Use `tpulint check`."
    if not _exists(folder, start) and f"origin/{start}" in refs:
        return f"there is no revision {name!r}, but there is origin/{start}. Use --base origin/{name}."
    missing = f"the revision {name!r} is not in this {'shallow ' * is_shallow}clone."
    if _exists(folder, start):
        steps = sum(int(count or 1) for count in re.findall(r"~(\d*)", name)) + name.count("^")
        fetch = "git fetch --unshallow" if name.endswith("...") else f"git fetch --deepen={steps or 1}"
        return f"{missing} {f'Run `{fetch}`.' if is_shallow else 'The history does not reach that far.'}"
    remotes = git(folder, "remote").decode(errors="replace").split()
    if not remotes:
        return f"{missing}{suggest(start, refs)} Give --base a commit, a branch or a tag."
    remote = next((each for each in remotes if start.startswith(f"{each}/")), "")
    branch = start.removeprefix(f"{remote}/")
    is_commit = re.fullmatch(r"[0-9a-f]{7,64}", start)
    what = [start] if is_commit else [f"{branch}:refs/remotes/{start}" if remote else f"{start}:{start}"]
    depth = ["--depth=1" if name == start else "--unshallow"] * is_shallow
    if is_commit and len(start) < 40:
        # A server knows a commit only by its whole name.
        what, depth = [], ["--unshallow"] * is_shallow
    command = shlex.join(["git", "fetch", *depth, remote or ("origin" if "origin" in remotes else remotes[0]), *what])
    return f"{missing}{'' if is_shallow else suggest(start, refs)} Fetch it with `{command}`."


def _exists(folder: Path, revision: str) -> bool:
    return b" commit " in git(folder, "cat-file", "--batch-check", feed=os.fsencode(f"{revision}^{{commit}}\n"))
