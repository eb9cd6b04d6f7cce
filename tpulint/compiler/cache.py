"""Stores the compiler's answers, one file each. Nothing that goes wrong here is an error: it only costs a compile."""

import contextlib
import gzip
import hashlib
import json
import os
import tempfile
import time
import zlib
from pathlib import Path

from tpulint.compiler.outcomes import Executable, Rejection

_FORMAT = "1"
_SUFFIX, _PARTIAL = ".hlo.json.gz", ".hlo.partial"
_KEPT_SECONDS = 30 * 24 * 3600


def default_folder() -> str:
    """Outside the project, so that a checkout stays clean and may be read-only."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.abspath(os.environ.get("TPULINT_CACHE_DIR") or os.path.join(home, "tpulint"))


def entry_for(folder: str, *inputs: object) -> Path:
    digest = hashlib.sha256(json.dumps([_FORMAT, *inputs]).encode()).hexdigest()
    return Path(folder, digest + _SUFFIX)


def load(entry: Path) -> Executable | Rejection | None:
    """None for an entry that is missing or damaged, which gzip's checksum tells."""
    try:
        fields = json.loads(gzip.decompress(entry.read_bytes()))
        result = Rejection(fields["refused"]) if "refused" in fields else Executable(**fields)
    except (OSError, EOFError, ValueError, TypeError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        entry.touch()
    return result


def store(entry: Path, result: Executable | Rejection) -> None:
    """By renaming a finished file, so that another run never reads half of one."""
    fields = result._asdict() if isinstance(result, Executable) else {"refused": result.text}
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(_PARTIAL, dir=entry.parent)
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(gzip.compress(json.dumps(fields).encode(), compresslevel=3))
        os.replace(partial, entry)


def tidy(folder: str) -> None:
    """Makes the folder, and removes the entries that no run has used for a month."""
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        for entry in Path(folder).iterdir():
            if (
                entry.name.endswith((_SUFFIX, _PARTIAL, ".traces"))
                and entry.stat().st_mtime < time.time() - _KEPT_SECONDS
            ):
                entry.unlink()
