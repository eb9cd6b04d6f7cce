"""Variables that log their changes, so that a branch or a loop costs what it assigns, not all that is in scope."""

from typing import TypeVar

T = TypeVar("T")


class Variables(dict[str, T]):
    """Only item assignment is logged, so it must be changed in no other way."""

    def __init__(self, initial: dict[str, T] | None = None) -> None:
        super().__init__(initial or ())
        self._log: list[tuple[str, T | None]] = []

    def __setitem__(self, name: str, value: T) -> None:
        self._log.append((name, self.get(name)))
        super().__setitem__(name, value)

    def mark(self) -> int:
        return len(self._log)

    def replaced_since(self, mark: int) -> dict[str, T | None]:
        """Each name that was assigned since, with the value that it had then."""
        replaced = dict(reversed(self._log[mark:]))
        # One entry for each name is enough, and spares the enclosing statements the rest.
        self._log[mark:] = replaced.items()
        return replaced

    def undo(self, mark: int) -> dict[str, T]:
        """Goes back to the mark, and returns what was assigned since."""
        replaced = self.replaced_since(mark)
        assigned = {name: self.pop(name) for name in replaced}
        self.update({name: old for name, old in replaced.items() if old is not None})
        del self._log[mark:]
        return assigned
