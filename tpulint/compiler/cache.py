"""Stores the compiler's answers, one file each. Nothing that goes wrong here is an error: it only costs a compile."""

import contextlib
import gzip
import hashlib
import json
import zlib
from pathlib import Path

from tpulint.base.atomic import write_atomically
from tpulint.protocol.compiling import Executable, Rejection

_FORMAT = "1"
SUFFIX = ".hlo.json.gz"


def entry_for(folder: str, *inputs: object) -> Path:
    digest = hashlib.sha256(json.dumps([_FORMAT, *inputs]).encode()).hexdigest()
    return Path(folder, digest + SUFFIX)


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
        write_atomically(entry, gzip.compress(json.dumps(fields).encode(), compresslevel=3), durable=False)
