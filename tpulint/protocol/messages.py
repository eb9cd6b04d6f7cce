"""What the session asks of a worker, and what the worker answers."""

import os
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from tpulint.base.dependencies import Dependencies
from tpulint.hardware.chips import Chip
from tpulint.ir.program import Frame, Program, Uneven
from tpulint.protocol.compiling import Outcome, Request
from tpulint.protocol.observations import Compile, Script, Site, Static, Tally

CANNOT_WRITE = 174
"""The exit status of a job that could not write to its scratch folder."""


Origin = Literal["declared", "discovered", "observed"]
GuardKind = Literal["namespace", "landlock", "python"]
GUARDS: tuple[GuardKind, ...] = get_args(GuardKind)
"""The strongest first."""
GUARD_VARIABLE = "TPULINT_GUARD"


class Varying(NamedTuple):
    """A dimension declared to change from call to call. Both ends are included."""

    low: int
    high: int
    step: int = 1

    @property
    def sizes(self) -> range:
        return range(self.low, self.high + 1, self.step)

    def __str__(self) -> str:
        return f"{self.low}:{self.high}" + (f":{self.step}" if self.step > 1 else "")


@dataclass(frozen=True)
class Job:
    path: str
    root: str
    """The project's folder, from which its packages can be imported."""
    calls: tuple[tuple[str, str], ...] = ()
    """The one-line targets, each after its name."""
    has_hook: bool = False
    chip: str = "v5e"
    train: bool = False
    timeout: float = 120
    devices: int | None = None
    skip: frozenset[str] = frozenset()
    """Targets that an earlier process for this file already settled."""
    script: Script | None = None
    """What to run and observe, in place of tracing the file."""
    compile: Request | None = None
    substitutes: tuple[tuple[str, bytes], ...] = ()
    """Files to read as this, by real path."""
    max_memory: float = 8
    """In GiB."""
    cache: str | None = None
    """The folder in which traces are kept."""
    on_slice: bool = False
    """The user chose `devices`, so the file cannot ask for more."""
    slices: int = 1
    keywords: tuple[tuple[str, object], ...] = ()
    """For `tpulint_targets()`."""

    @property
    def is_kept(self) -> bool:
        return bool(self.cache) and not self.compile and not self.substitutes

    @property
    def slice_devices(self) -> int:
        return self.devices if self.devices and self.on_slice else 1

    def on(self, chip: Chip) -> "Job":
        devices = chip.devices if chip.slice else None
        return replace(self, chip=chip.name, devices=devices, on_slice=bool(chip.slice), slices=chip.slices)

    def unstarted(self) -> "list[Trace]":
        """What fails if the file does not load: its one-line targets, or else the file as a whole."""
        top = Frame(self.path, 1)
        if not self.calls:
            return [Trace(os.path.basename(self.path), self.path, "declared" if self.has_hook else "discovered", top)]
        return [
            Trace(name, self.path, "declared", top, call=call) for name, call in self.calls if name not in self.skip
        ]


@dataclass(frozen=True)
class Failure:
    reason: str
    frames: tuple[Frame, ...] = ()
    dynamic: str | None = None
    """The construct, such as `mask` or `branch`, when the trace stopped on a value that depends on the data."""
    in_set_up: bool = False
    """It happened while the model was being built, before it was called."""
    devices: int | None = None
    """How many devices the code asked for, when it stopped for lack of them."""
    advice: str = ""
    """The way out, where the worker knows better than the rule."""
    uneven: Uneven | None = None
    """When it stopped on a dimension that the mesh does not divide."""
    lacks: tuple[str, str] | None = None
    """A package that is not installed, and the place that needs it and may hold the real arguments."""
    was_passed: bool = False
    """The run went on in spite of it."""

    @property
    def is_explained(self) -> bool:
        """A rule reports it as a fault of the model, so tpulint did look."""
        return bool(self.dynamic or self.uneven)


@dataclass(frozen=True)
class Trace:
    """One target: its program, or why there is none."""

    name: str
    path: str
    origin: Origin
    anchor: Frame
    """Where to report what belongs to the whole call."""
    program: Program | None = None
    failure: Failure | None = None
    call: str | None = None
    """A one-line target for this call. For a failure, a template to fill in."""
    varying: tuple[Varying, ...] = ()
    guessed: tuple[str, ...] = ()
    found: tuple[str, ...] = ()
    """Which arguments were taken from where."""
    assumed: tuple[str, ...] = ()
    rival: Program | None = None
    """The same call with other guesses: what differs between the two rests on a guess."""
    compiled: Outcome | None = None


@dataclass(frozen=True)
class Started:
    """Sent before a target is traced, so that a crash or a hang can be pinned on it."""

    trace: Trace


@dataclass(frozen=True)
class Remark:
    """Something about a file that the user should be able to see."""

    kind: Literal["stood in for", "skipped", "not applied"]
    text: str


@dataclass(frozen=True)
class Observed:
    """The largest call so far of one kind at one site. It replaces the last with that site and those choices."""

    site: Site
    choices: frozenset[Static]
    trace: Trace


@dataclass(frozen=True)
class Compiling:
    """Sent before a target is compiled, so that a crash or a hang can be pinned on it."""

    name: str


@dataclass(frozen=True)
class Compiled:
    name: str
    outcome: Outcome


@dataclass(frozen=True)
class NoCompiler:
    reason: str
    """With the way to get one."""


@dataclass(frozen=True)
class Guarded:
    kind: GuardKind


class Read(NamedTuple):
    """All that a job's result depends on."""

    states: Dependencies


Event = Started | Trace | Remark | Observed | Compile | Tally | Compiling | Compiled | NoCompiler | Guarded | Read
