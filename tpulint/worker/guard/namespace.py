"""Moves this process into a scratch copy of the file system, with no network but its own loopback.

An unprivileged overlay cannot cover a folder that has a mount below it. So the copy is a new root: such folders are
rebuilt entry by entry, and each of the others is an overlay. Whatever cannot be overlaid is there read-only.
"""

import contextlib
import itertools
import os
import re
import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpulint.worker.guard import linux

_KERNELS_OWN = ("/proc", "/sys", "/dev")
_LOCAL = re.compile(r"ext\d|xfs|btrfs|zfs|f2fs|bcachefs|tmpfs|overlay")
"""To so much as look at a mount of another kind can hang, if its server is gone."""
_MOST_REBUILT, _MOST_LISTED = 512, 100
_SET_FLAGS, _UP = 0x8914, 1


def unshare(*, network: bool) -> bool:
    """Whether it took a user namespace. Root goes without, where it would lose the right to read others' files."""
    flags = linux.NEW_MOUNTS | linux.NEW_IPC | linux.NEW_NETWORK * (not network)
    user, group, is_borrowed = os.geteuid(), os.getegid(), False
    try:
        linux.call("unshare", flags)
    except PermissionError:
        linux.call("unshare", flags | linux.NEW_USERS)
        is_borrowed = True
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    # Or the mounts that follow would appear outside too.
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.PRIVATE)
    if not network:
        import fcntl

        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    return is_borrowed


class ScratchCopy:
    def __init__(self, store: Path, *, on_disk: bool) -> None:
        """What is written is kept in `store`, or else in memory. Raises OSError if overlays are not to be had."""
        self._kinds = dict(_mounts())
        self._above_mounts = {str(parent) for point in self._kinds for parent in Path(point).parents}
        self._layers: dict[str, int] = {}
        self._rebuilt: set[str] = set()
        self._numbers, self._start = itertools.count(), os.getcwd()
        self._root = str(store / "root")
        store.mkdir()
        if not (on_disk and self._can_hold_layers(store)):
            linux.mount("tmpfs", str(store), "tmpfs")
            if not self._can_hold_layers(store):
                raise OSError("no overlay can be mounted")
        self._store = os.open(store, os.O_RDONLY)

    def _can_hold_layers(self, store: Path) -> bool:
        """A container's root, for one, is an overlay already and cannot."""
        os.chdir(store)
        os.makedirs(f"{self._root}/trial")
        works = self._overlay(f"{self._root}/trial", f"{self._root}/trial") is not None
        if works:
            linux.call("umount", os.fsencode(f"{self._root}/trial"))
        os.rmdir(f"{self._root}/trial")
        return works

    def enter(self, wanted: Iterable[str], real: Iterable[str]) -> None:
        """The `wanted` folders are writable even on a network's disk. Changes to the `real` ones are kept."""
        self._wanted = sorted({os.path.realpath(folder) for folder in wanted if os.path.isdir(folder)})
        self._rebuild("/")
        for folder in self._wanted:
            if folder not in self._above_mounts and not self._is_writable(folder):
                self._cover(folder)
            elif folder in self._above_mounts and folder not in self._rebuilt and _is_small(folder):
                # It lies in a folder with too many entries to rebuild.
                linux.mount("tmpfs", self._root + folder, "tmpfs")
                self._rebuild(folder)
        for folder in map(os.path.realpath, filter(os.path.isdir, real)):
            linux.mount(folder, self._root + folder, flags=linux.BIND)
        os.chroot(self._root)
        os.chdir(self._start)

    def changed(self) -> Iterator[str]:
        """The first of the paths that were written or removed."""
        paths = (
            os.path.normpath(os.path.join(folder, os.path.relpath(below, f"upper{number}"), name))
            for folder, number in self._layers.items()
            if not folder.startswith(_KERNELS_OWN)
            for below, _, names, _ in os.fwalk(f"upper{number}", dir_fd=self._store)
            for name in sorted(names)
        )
        return itertools.islice((path for path in paths if "__pycache__" not in path), _MOST_LISTED)

    def _rebuild(self, folder: str) -> None:
        """Sockets are left out, since a daemon such as Docker's would act outside."""
        self._rebuilt.add(folder)
        for entry in list(os.scandir(folder)):
            copy = self._root + entry.path
            with contextlib.suppress(OSError):
                if entry.is_symlink():
                    os.symlink(os.readlink(entry), copy)
                elif entry.is_dir():
                    os.mkdir(copy)
                    self._copy_folder(entry.path)
                elif entry.is_file():
                    Path(copy).touch()
                    self._show(entry.path)

    def _copy_folder(self, folder: str) -> None:
        leads_to_wanted = any(Path(each).is_relative_to(folder) for each in self._wanted)
        if folder in _KERNELS_OWN or not (leads_to_wanted or _LOCAL.fullmatch(self._kinds.get(folder, "tmpfs"))):
            self._show(folder)
        elif folder not in self._above_mounts:
            if not self._cover(folder):
                self._show(folder)
        elif _is_small(folder):
            self._rebuild(folder)
        else:
            self._show(folder)

    def _show(self, path: str) -> None:
        linux.mount(path, self._root + path, flags=linux.BIND | linux.RECURSIVE)
        try:
            linux.make_read_only(self._root + path)
        except OSError as error:
            raise RuntimeError(f"{path} would be left writable") from error

    def _cover(self, folder: str) -> bool:
        if (number := self._overlay(folder, self._root + folder)) is not None:
            self._layers[folder] = number
        return number is not None

    def _overlay(self, folder: str, target: str) -> int | None:
        number = next(self._numbers)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            os.mkdir(f"upper{number}")
            os.mkdir(f"work{number}")
            # By its descriptor, since a name may hold a comma. `volatile` spares the disk a sync at the end.
            stack.callback(os.close, lower := os.open(folder, os.O_PATH))
            layers = f"lowerdir=/proc/self/fd/{lower},upperdir=upper{number},workdir=work{number}"
            linux.mount("overlay", target, "overlay", options=f"{layers},userxattr,volatile")
            return number
        return None

    def _is_writable(self, folder: str) -> bool:
        """An overlay copies the folders on the way to a change, which it cannot do for another owner's."""
        for each in (Path(folder), *Path(folder).parents):
            if str(each) in self._layers:
                return True
            if (each.stat().st_uid, each.stat().st_gid) != (os.geteuid(), os.getegid()):
                break
        return False


def _is_small(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and len(os.listdir(folder)) <= _MOST_REBUILT


def _mounts() -> Iterator[tuple[str, str]]:
    """Each mount point, with its kind of file system."""
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, point, kind, *_ = line.split(b" ")
        yield os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point)), kind.decode()
