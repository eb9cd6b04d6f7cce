"""What has been stood in for, and which sizes were made up on the way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tpulint.protocol.notation import Data
from tpulint.worker.observe.standins.graph import Node

COUNT = 1_000_003
"""How many examples a missing dataset has. A prime, so that it is recognised if it turns up in a shape."""


class Unknowable(TypeError):
    """The script needs something of a stand-in that no evidence tells."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason)
        self.advice = advice


class Size(NamedTuple):
    name: str
    value: int
    source: str
    is_guess: bool = False


@dataclass
class Ledger:
    data: Data = field(default_factory=Data)
    stood_in: dict[str, None] = field(default_factory=dict)
    sizes: dict[str, Size] = field(default_factory=dict)
    """The model's sizes that the script took from a stand-in."""
    counted: str = ""
    """What was last said to have `COUNT` items."""
    text_for: str = ""
    """What text was made up for."""
    left_out: dict[str, None] = field(default_factory=dict)
    """The missing functions that a step calls for its metrics."""
    given: dict[tuple[str, str], Any] = field(default_factory=dict)
    """By package and keyword, the last setting that a stand-in was called with."""
    calls: list[Node] | None = None
    """Where to note each call of a stand-in, while a loader's functions are being tried."""
    has_run_out: bool = False
    """An epoch has ended, far sooner than the script may expect."""
    is_flowing: bool = False
    """Some stand-in exists."""
    on_first: Callable[[], None] = lambda: None

    def note(self, what: str) -> None:
        self.stood_in[what] = None

    def start(self) -> None:
        if not self.is_flowing:
            self.is_flowing = True
            self.on_first()


LEDGER = Ledger()
