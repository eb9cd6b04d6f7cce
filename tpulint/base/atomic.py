"""Replaces a file whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(path: str | Path, data: bytes, *, durable: bool = True) -> Iterator[Callable[[], None]]:
    """Gives the function that puts the data in place. The file keeps its permissions, and a link stays a link."""
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".tpulint-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if real.exists():
            shutil.copymode(real, draft)
        yield lambda: os.replace(draft, real)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_atomically(path: str | Path, data: bytes, *, durable: bool = True) -> None:
    """Unless `durable`, a power cut may damage the file, which a cache can bear."""
    with staged(path, data, durable=durable) as commit:
        commit()
