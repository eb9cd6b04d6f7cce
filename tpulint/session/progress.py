"""What a session tells its caller while it works."""


class Progress:
    """Tells nobody. A display overrides these."""

    def tracing(self, path: str, total: int) -> None:
        """As each of `total` files has its turn."""

    def running(self, script: str) -> None:
        pass

    def compiling(self, what: str) -> None:
        pass
