"""What `tpulint run` asks of a worker, and what the worker saw the script do."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tpulint.ir.program import Frame

WAIT = "block_until_ready"
NOT_JITTED = "[eager]"
"""Ends the name of a step that runs op by op."""
AT_ERROR = "at an error"
OLD_FLAX = {"FLAX_PYTREE_MODULE": "nnx.data(", "FLAX_ALWAYS_SHARD_VARIABLE": "var-eager-sharding"}
"""Flax's own switches for code that was written before its version 0.12, each with words of the error that it ends."""
SNAPSHOT_REQUEST = "send-tally"
"""A file that the session makes in the scratch folder, and the worker removes once it has sent a Tally."""
KERAS_CALLBACK = "the Keras callback"
"""Starts the `how` of a read that Keras makes for a callback."""


@dataclass(frozen=True)
class Script:
    command: tuple[str, ...]
    """The script's path, the module's name or a console script's `module:function`, then its arguments."""
    is_module: bool = False
    steps: int | None = None
    execute: bool = False
    allow_network: bool = False
    allow_processes: bool = False
    folder: str = ""
    """Where it runs, if not in the current folder."""
    data: str = ""
    """The batch, in the notation of `parse_data`, for a script whose data is stood in for."""
    environment: tuple[tuple[str, str], ...] = ()
    """The variables that the command sets."""
    offline: tuple[str, ...] = ()
    """Installed packages to stand in for, since an earlier run found them without their data or their server."""


class Placement(NamedTuple):
    devices: str = ""
    """Empty for an array that is committed to no device."""
    spec: str | None = ""
    """How it is split among them. None where the compiler would have chosen."""

    def matches(self, other: "Placement") -> bool:
        return self.devices == other.devices and (self.spec == other.spec or None in (self.spec, other.spec))

    def __str__(self) -> str:
        return f"{self.spec} on {self.devices}" if self.spec else self.devices or "uncommitted"


class Argument(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    weak: bool
    placement: Placement
    mesh: str
    """The axes of the mesh that is part of its type."""

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Static(NamedTuple):
    """A value that is part of jit's cache key: a static argument, or a static field of a pytree."""

    name: str
    text: str
    kind: Literal["choice", "integer", "number", "object"]
    """An object is compared by identity, and its text ends in a serial number."""


@dataclass(frozen=True)
class Compile:
    id: int
    function: int
    """A serial number for the function object."""
    structure: int
    """Equal for programs that differ at most in their constants."""
    arguments: tuple[Argument, ...]
    statics: tuple[Static, ...]

    @property
    def choices(self) -> frozenset[Static]:
        """A flag such as `train` picks another program, so each choice is a target of its own."""
        return frozenset(static for static in self.statics if static.kind == "choice" and "." not in static.name)


class Site(NamedTuple):
    """One way in which the script reaches one jitted function."""

    function: str
    definition: Frame | None
    frames: tuple[Frame, ...]
    test: str = ""
    over_leaves: bool = False
    """It is called by `tree.map`, so its shapes are those of the tree."""
    part: tuple[int, ...] = ()
    """Tells apart the programs, such as forward and backward, into which an eager transform splits one call."""
    batch_axis: int = 0
    """`pmap` takes the first axis for its devices."""


class Calls(NamedTuple):
    site: Site
    runs: tuple[tuple[int, int], ...]
    """In order: a compile's id, and how many calls in a row used it."""
    compiled: frozenset[int]
    """The compiles that happened here, and not at an earlier site."""

    @property
    def total(self) -> int:
        return sum(count for _, count in self.runs)


class Reads(NamedTuple):
    """A line that brings results of jitted calls to the host."""

    frame: Frame
    how: str
    total: int
    stalls: int
    """How many of them waited for the newest step, one step after the line had done so before."""
    producer: Site
    after_loop: bool
    """The producer is a compiled loop over many steps."""


class EagerOps(NamedTuple):
    """A line that calls jax outside jit."""

    frame: Frame
    total: int
    steps: int
    """In how many gaps between consecutive steps it ran."""
    between_steps: int
    """How many of its calls were in those gaps."""
    shapes: int
    """How many of its calls met a new shape, and so compiled."""
    sized_by_data: bool
    in_keras_loop: bool = False
    """It calls `fit` or the like, on a model whose step Keras does not jit."""
    traffic_bytes: int = 0
    """What those between steps read and wrote, on one device."""
    in_collator: bool = False


class TreeWalk(NamedTuple):
    """A line at which Flax or Equinox takes modules apart, or puts them together, on every step."""

    frame: Frame
    python_calls: int
    """For each step."""
    function: str


class Transfer(NamedTuple):
    """A line that moves large arrays between steps."""

    frame: Frame
    how: Literal["fetch", "through one device"]
    bytes: int
    steps: int
    """After how many it did so."""
    largest: str


class Kept(NamedTuple):
    """Arrays on the devices that one of the script's variables holds while a step runs."""

    name: str
    frame: Frame
    """Where the variable's function then stood."""
    step: Site
    bytes: int
    """On one device."""
    growth: int = 0
    """For each step, if it was still growing when last seen."""
    steps: int = 0
    """How many steps' results it holds. With none, it is the copy on one device of what was then sharded."""


class EagerRounding(NamedTuple):
    """A 16-bit value that ops outside jit made an angle of, or kept adding to."""

    how: Literal["positions", "angle", "sum"]
    frame: Frame
    used_at: Frame
    dtype: str
    size: float
    """The largest position or angle, or the terms."""


class Streak(NamedTuple):
    """A 16-bit argument that was the last call's result for many calls in a row."""

    site: Site
    argument: str
    calls: int
    is_unbroken: bool


class Held(NamedTuple):
    """The most that arrays made outside jit held at once, and the line that had made most of them."""

    frame: Frame
    bytes: int


@dataclass(frozen=True)
class Tally:
    """All that was counted so far. Each one replaces the last."""

    calls: tuple[Calls, ...] = ()
    reads: tuple[Reads, ...] = ()
    eager: tuple[EagerOps, ...] = ()
    faked_reads: tuple[Frame, ...] = ()
    on_one_device: Held | None = None
    ending: str | None = None
    """Why the run stopped before the script's end."""
    stopped_at: Frame | None = None
    failed_tests: bool = False
    diverted: tuple[str, ...] = ()
    """The paths that the script wrote or removed, in the scratch folder only."""
    files: tuple[str, ...] = ()
    """The user's modules that were imported."""
    configs: tuple[str, ...] = ()
    """The config files that were read, with Python that was run by its path."""
    stood_in: tuple[str, ...] = ()
    """The packages, files and calls that were not there."""
    retry: Script | None = None
    """What to run in its place, which may get further."""
    ignored_data: bool = False
    """`--data` gave a batch that no call took."""
    walks: tuple[TreeWalk, ...] = ()
    transfers: tuple[Transfer, ...] = ()
    kept: tuple[Kept, ...] = ()
    roundings: tuple[EagerRounding, ...] = ()
    streaks: tuple[Streak, ...] = ()

    @property
    def is_cut_short(self) -> bool:
        """By a timeout, Ctrl-C or a checkpoint, and not because enough steps were seen or the script failed."""
        return bool(self.ending) and not re.search(r"^by itself|--steps|^at an error", self.ending or "")
