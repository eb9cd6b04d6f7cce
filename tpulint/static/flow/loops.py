"""Python loops on the host, and what is learnt about each pass (iteration) of one."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tpulint.static.flow.faults import Fault, Place
from tpulint.static.flow.sizes import CHANGING, Size

_FEW_PASSES = 3


@dataclass(eq=False)
class Loop:
    place: Place
    count: int | None = None
    sweep: bool = False
    """It runs over values that are written out."""
    covers_all: bool = False
    """It steps through the whole of some data, so its last slice may be short."""
    stop: int | None = None
    """Where such a loop ends."""
    checks_size: bool = False
    """It tests a length or its position, as code does that deals with a short batch."""
    is_worker: bool = False
    """A loader library runs it, out of sight."""
    growth: set[tuple[Place, bool]] = field(default_factory=set)
    """Its concatenations, and whether each was fed its own result. While this set grows, another walk is needed."""

    @property
    def is_short(self) -> bool:
        return self.count is not None and self.count <= _FEW_PASSES

    @property
    def counter(self) -> str:
        return f"{CHANGING}pass{id(self)}"


@dataclass(eq=False)
class Pass:
    """One walk through a loop's body. The first is a rehearsal, which only finds what the passes carry over."""

    loop: Loop
    guards: int
    rehearsal: bool
    draft: bool = False
    """Loops inside it are only rehearsed, which keeps a deep nest from doubling the work at each level."""
    faults: list[Fault] = field(default_factory=list)
    reads: list[Fault] = field(default_factory=list)
    updates: list["Update"] = field(default_factory=list)
    uses_device: bool = False
    has_step: bool = False
    feeds_step: bool = False
    """An argument of a step differs from pass to pass."""
    has_long_step: bool = False
    """A step has a compiled loop, so one wait is spread over much work."""
    has_inner_steps: bool = False
    on_host: bool = False
    """It does something that compiled code would not, such as printing."""
    is_timed: bool = False
    steps_environment: bool = False


class Update(NamedTuple):
    """A number that a pass computes from its own last value, as in `step += 1`."""

    holder: dict[str, Any]
    name: str
    place: Place
    stride: Size | None
    start: Size | None


class Cause(NamedTuple):
    """Why a number or a shape differs between the passes of `loops`."""

    form: Literal["counter", "data", "random", "longest", "ragged", "grown", "appended", "mask"]
    place: Place
    loops: frozenset[Loop]
    axis: int | None = None
    sizes: tuple[int, int] | None = None
    bucketed: bool = False


class StepCall(NamedTuple):
    """The call of a jitted function, such as a train step, that a device value came from."""

    place: Place
    during: Pass
    name: str
