"""Puts a job under its guard."""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tpulint.protocol.messages import GuardKind, Job
from tpulint.protocol.observations import Script
from tpulint.worker.guard import audit, bytecode, landlock, linux, namespace
from tpulint.worker.guard.large_files import spare_large_files
from tpulint.worker.guard.redirect import Redirect
from tpulint.worker.runtime.frames import is_library_file


class Guard(NamedTuple):
    kind: GuardKind
    changed: Callable[[], Iterable[str]]
    """The paths that the code believes it wrote or removed."""


def install_guard(kind: GuardKind, job: Job, scratch: Path) -> Guard:
    """No thread may have started."""
    script = job.script or Script(())
    own = [str(scratch), *filter(None, [job.compile and job.compile.cache])]
    for folder in own:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    bytecode.set_aside(scratch, is_library_file)
    if kind == "namespace":
        changed = _enter_scratch_copy(job, scratch, own, network=script.allow_network)
    else:
        if kind == "landlock":
            landlock.deny_changes(own, network=script.allow_network)
        changed = Redirect(scratch, own).install()
        audit.refuse_changes(own)
        if not (script.allow_processes or (kind == "landlock" and landlock.version() >= landlock.FOR_TCP)):
            audit.refuse_programs(forks=not job.script)
    if not script.allow_network:
        audit.refuse_network(loopback=kind != "namespace")
    spare_large_files(since_ns=(scratch / "job").stat().st_ctime_ns)
    return Guard(kind, changed)


def _enter_scratch_copy(job: Job, scratch: Path, own: list[str], *, network: bool) -> Callable[[], Iterable[str]]:
    wanted = [job.root, os.getcwd(), os.path.expanduser("~"), "/tmp", "/var/tmp", "/dev/shm", *_folders_named(job)]
    is_borrowed = namespace.unshare(network=network)
    # A script's checkpoints may be too large for memory.
    copy = namespace.ScratchCopy(scratch / "copy", on_disk=bool(job.script))
    copy.enter(wanted, real=own)
    landlock.deny_signals()
    if is_borrowed and os.geteuid():
        linux.drop_capabilities()
    os.rename, os.replace = _across_overlays(os.rename), _across_overlays(os.replace)
    return copy.changed


def _folders_named(job: Job) -> Iterator[str]:
    """For each path in a script's arguments, the nearest folder that exists."""
    for word in job.script.command[1:] if job.script else ():
        path = Path(os.path.abspath(word.rpartition("=")[2]))
        yield next(str(each) for each in (path, *path.parents) if os.path.isdir(each))


def _across_overlays(rename: Callable[..., None]) -> Any:
    """An overlay renames neither into another nor a folder that it has not copied, as the real disk would."""

    def rename_or_copy(src: Any, dst: Any, **options: Any) -> None:
        try:
            rename(src, dst, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or options:
                raise
            if os.path.isdir(src) and not os.path.islink(src):
                shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
                shutil.rmtree(src)
            else:
                shutil.copy2(src, dst, follow_symlinks=False)
                os.remove(src)

    # Like the function that it replaces, a partial is not bound when a class holds it.
    return functools.update_wrapper(functools.partial(rename_or_copy), rename)
