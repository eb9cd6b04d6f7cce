"""Replaces a file whole or not at all."""

import tempfile
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """It keeps its permissions, and a link to it stays a link."""
    real = path.resolve()
    with tempfile.TemporaryDirectory(dir=real.parent, prefix=".tpulint-") as folder:
        draft = Path(folder, real.name)
        draft.write_bytes(data)
        if real.exists():
            draft.chmod(real.stat().st_mode)
        draft.replace(real)
