"""Standard output and error, made safe against a reader that leaves, a full disk, and a CI runner that obeys logs."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from tpulint.base.errors import UsageError

# GitHub obeys `::name` at a line's start and `##[name]` anywhere, and Azure `##vso[name]`.
_COMMAND = re.compile(r"(?m)(^\s*:(?=:\w)|##(?:vso)?\[)")


class Commands(str):
    """Text whose workflow commands are tpulint's own."""


def _inert(text: str) -> str:
    """In JSON this escape means the same character, so a report keeps its values."""
    return _COMMAND.sub(lambda match: f"{match[0][:-1]}\\u{ord(match[0][-1]):04x}", text)


class _Guarded:
    def __init__(self, stream: IO[str], *, is_essential: bool) -> None:
        self._stream, self._is_essential = stream, is_essential
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text if isinstance(text, Commands) else _inert(text)))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            # The rest goes nowhere, so the command still writes its files and gives its true exit status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if self._is_essential and not isinstance(error, BrokenPipeError):
                raise UsageError(f"cannot write the output: {error.strerror}. Send it elsewhere.") from None


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    # Python has None for a stream that was closed before it started.
    with open(os.devnull, "w") as nowhere:
        out = cast(IO[str], _Guarded(sys.stdout or nowhere, is_essential=True))
        errors = cast(IO[str], _Guarded(sys.stderr or nowhere, is_essential=False))
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
            yield
