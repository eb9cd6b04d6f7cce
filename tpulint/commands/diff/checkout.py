"""A private checkout of the base, kept in the cache.

There is one for each working tree, and git updates it in place. So its files keep their paths from one base to the
next, and the cache of traces, which goes by content, still holds for the targets that no commit in between touched.
"""

import contextlib
import hashlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tpulint.base.errors import UsageError
from tpulint.commands.diff.repository import Base, GitError, git, names_from
from tpulint.session.files import SOURCE_SUFFIXES

_LAYOUT_VERSION = 1
_UNUSED_SECONDS = 30 * 24 * 3600
# Each of these would have git write to the user's repository, or run their programs.
_LEAVE_ALONE = ("-c", "core.splitIndex=false", "-c", f"core.hooksPath={os.devnull}", "-c", "submodule.recurse=false")


class Checkout(NamedTuple):
    root: Path
    """Of the working tree."""
    folder: Path

    def moved(self, text: str) -> str:
        """With each absolute path into the working tree leading here instead."""
        either = rf"(?<![\w./])(?:{re.escape(str(self.folder))}|{re.escape(str(self.root))})(?![\w.-])"
        return re.sub(either, lambda _: str(self.folder), text)

    def counterpart(self, path: str | Path) -> Path:
        """The path itself, if it is not in the working tree."""
        for spelling in (os.path.abspath(path), os.path.realpath(path)):
            if Path(spelling).is_relative_to(self.root):
                return self.folder / Path(spelling).relative_to(self.root)
        return Path(os.path.abspath(path))

    def restored(self, text: str) -> str:
        return text.replace(str(self.folder), str(self.root))


@contextlib.contextmanager
def checked_out(base: Base, cache: str) -> Iterator[Checkout]:
    """Another diff of the same working tree waits until this one is done with it."""
    # Hidden and ignored, since CI often keeps the cache inside the project.
    stores = Path(os.path.realpath(cache), f".bases-{_LAYOUT_VERSION}")
    store = stores / hashlib.sha256(os.fsencode(base.root)).hexdigest()[:16]
    # Under the same name, since a project may import itself by it.
    checkout = Checkout(base.root, store / "tree" / base.root.name)
    with contextlib.ExitStack() as stack:
        try:
            store.mkdir(parents=True, exist_ok=True)
            (stores / ".gitignore").write_text("*\n")
            os.utime(store)
            lock = stack.enter_context((store / "lock").open("w"))
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
            _remove_unused(stores)
            _update(base.root, base.commit, checkout.folder, stores.parent)
        except (OSError, GitError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UsageError(f"cannot check out {base.label} in {store} ({reason}). See TPULINT_CACHE_DIR.") from None
        yield checkout


def _remove_unused(stores: Path) -> None:
    for store in stores.iterdir():
        if store.is_dir() and store.stat().st_mtime < time.time() - _UNUSED_SECONDS:
            shutil.rmtree(store, ignore_errors=True)


def _update(source: Path, commit: str, folder: Path, cache: Path) -> None:
    own = folder / ".git"
    own.mkdir(parents=True, exist_ok=True)
    # A worktree that the repository does not know of, for the scripts that ask git about their commit.
    common = source / os.fsdecode(git(source, "rev-parse", "--git-common-dir")).removesuffix("\n")
    (own / "commondir").write_bytes(os.fsencode(common) + b"\n")
    (own / "HEAD").write_text(f"{commit}\n")
    # We hold the lock, so this one is from a run that was killed.
    (own / "index.lock").unlink(missing_ok=True)
    private = {"GIT_INDEX_FILE": str(own / "index"), "GIT_LFS_SKIP_SMUDGE": "1"}

    def here(*words: str) -> list[str]:
        return names_from(source, *_LEAVE_ALONE, f"--work-tree={folder}", *words, variables=private)

    def remove_untracked() -> None:
        for name in here("ls-files", "-z", "--others", "--directory"):
            _remove(folder / name)

    # First the last run's links, which lead into the working tree. Afterwards, the submodules that are no more.
    remove_untracked()
    here("read-tree", "--reset", "-u", commit)
    remove_untracked()
    for entry in here("ls-files", "-z", "--stage") if (folder / ".gitmodules").exists() else ():
        facts, name = entry.split("\t", 1)
        if facts.startswith("160000") and (source / name / ".git").exists():
            _update(source / name, facts.split()[1], folder / name, cache)
    # Large files are data, which is not worth a download.
    large = here("ls-files", "-z", "--", ":(attr:filter=lfs)") if (folder / ".gitattributes").exists() else []
    for name in filter(lambda name: (source / name).exists(), large):
        _remove(folder / name)
    for name in (*large, *_outside_git(source)):
        if "__pycache__" not in name and not (source / name).is_relative_to(cache):
            _link(source / name, folder / name, folder)


def _outside_git(source: Path) -> Iterator[str]:
    """Data, generated code and environments, which both sides share. New source is part of the change."""
    listing = ("ls-files", "-z", "--others", "--exclude-standard")
    yield from names_from(source, *listing, "--ignored", "--directory")
    new = names_from(source, *listing)
    code = {name for name in new if name.endswith((*SOURCE_SUFFIXES, "pyproject.toml"))}
    # A folder of data takes one link, however many files it has.
    tops = (name for name in names_from(source, *listing, "--directory") if name.endswith("/"))
    yield from (whole := tuple(top for top in tops if not any(name.startswith(top) for name in code)))
    yield from (name for name in new if name not in code and not name.startswith(whole))


def _link(original: Path, link: Path, top: Path) -> None:
    # Below an earlier link is the working tree itself.
    if not os.path.lexists(link) and original.exists() and link.parent.resolve().is_relative_to(top):
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(original)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
