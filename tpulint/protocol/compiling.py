"""What the session asks of the compiler, and what comes back across the process boundary."""

from typing import NamedTuple

from tpulint.ir.program import Frame

STATUS_FILE = "compiling"
"""In a job's scratch folder. It names the target that the compiler is working on."""


class Request(NamedTuple):
    chip: str
    cache: str | None = None
    """The folder of stored results, or None to use none."""
    topology: tuple[int, ...] = ()
    """Of a slice."""
    settled: frozenset[str] = frozenset()
    """Targets that an earlier process for this file compiled, or died of."""


class Executable(NamedTuple):
    text: str
    """The optimized HLO."""
    argument_bytes: int
    result_bytes: int
    donated_bytes: int
    temporary_bytes: int
    accessed_bytes: int | None
    """It counts a loop's body once, and every branch."""

    @property
    def peak_bytes(self) -> int:
        return self.argument_bytes + self.result_bytes + self.temporary_bytes - self.donated_bytes


class Rejection(NamedTuple):
    """An error from JAX's TPU lowering or from the compiler. It may or may not be the program's fault."""

    text: str
    frames: tuple[Frame, ...] = ()


class Abandoned(NamedTuple):
    """The compiler gave no answer."""

    reason: str
    advice: str


class Outcome(NamedTuple):
    result: Executable | Rejection | Abandoned
    libtpu: str | None = None
    """Its version."""
    cached: bool = False
