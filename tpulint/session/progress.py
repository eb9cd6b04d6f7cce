"""What a session, or a command that uses one, tells the user while it works."""

import contextlib
from collections.abc import Iterator


class Progress:
    """Tells nobody. A display overrides `show`, which any thread may call."""

    _stage = ""

    def show(self, text: str) -> None:
        pass

    def doing(self, what: str) -> None:
        self.show(f"{self._stage}: {what}" if self._stage else what)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Names a part of a long command, such as `Candidate 3 of 12`. The session's own steps follow that name."""
        outer, self._stage = self._stage, name
        self.show(name)
        try:
            yield
        finally:
            self._stage = outer

    def tracing(self, path: str, total: int) -> None:
        """As each of `total` files has its turn."""
        self.doing(f"Tracing {path}")

    def running(self, script: str) -> None:
        self.doing(f"Running {script}")

    def compiling(self, what: str) -> None:
        self.doing(f"Compiling {what}")
