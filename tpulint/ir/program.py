"""A traced call as plain data. It holds no jax object, so it can cross the process boundary."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Frame(NamedTuple):
    """A span of the user's source. Lines count from 1; columns are UTF-8 offsets from 0, as Python keeps them."""

    path: str
    line: int
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None
    function: str = ""


class Tensor(NamedTuple):
    id: int
    shape: tuple[int, ...]
    dtype: str
    bits: int
    on_host: bool = False
    """It is in `pinned_host` memory, so it takes no HBM."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def data_bytes(self) -> int:
        return -(-self.size * self.bits // 8)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Op(NamedTuple):
    primitive: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    params: Mapping[str, Any]
    frames: tuple[Frame, ...] = ()
    """The user's frames, innermost first."""
    module: str = ""
    """The module path, where the framework records one."""
    bodies: "tuple[Block, ...]" = ()
    """The code inside a loop, a branch or a per-device region. Plain calls are inlined."""
    trips: int | None = 1
    """How often the bodies run, or None when the data decides."""


class Block(NamedTuple):
    inputs: tuple[Tensor, ...]
    ops: tuple[Op, ...]
    outputs: tuple[Tensor, ...]


class Input(NamedTuple):
    """What is known of one array among a call's arguments."""

    name: str
    """Such as `state.params['w']`."""
    is_weight: bool = False
    on_host: bool = False
    """It is a NumPy array, which each call copies to the device."""
    fed_back: bool = False
    """A run showed that it is a result of the call before."""
    held_as: Literal["", "parameter", "state"] = ""
    """What its module says that it is, if it came in one."""


class MeshAxis(NamedTuple):
    name: str
    size: int


Spec = tuple[tuple[MeshAxis, ...] | None, ...]
"""For each dimension, the axes that it is split over, or None where that is left to the compiler."""


class Split(NamedTuple):
    """A size, and what divides it among the devices."""

    whole: int
    axes: tuple[MeshAxis, ...]

    @property
    def ways(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def over(self) -> str:
        return " and ".join(
            f"{axis.name!r} ({axis.size})" if axis.name else f"{axis.size} devices" for axis in self.axes
        )


class Uneven(NamedTuple):
    split: Split
    array: str
    frames: tuple[Frame, ...] = ()
    is_refused: bool = True
    is_weight: bool = False


class Sharding(NamedTuple):
    """How a call was divided, once its Program is that of one device."""

    mesh: tuple[MeshAxis, ...]
    is_assumed: bool
    """The call states none, and was taken to be data-parallel."""
    batch: Split | None
    inputs: Mapping[int, Spec]
    replicated: frozenset[int]
    """The ids of the arrays that every device holds whole."""
    uneven: tuple[Uneven, ...]
    unsplit: tuple[str, ...]
    """Primitives that were given shards, with no rule for whether they can take them."""
    guessed: tuple[str, ...] = ()
    """The arguments and results whose shardings nothing settles, and which may really be split further."""
    outputs: tuple[Spec, ...] = ()
    specs: Mapping[int, Spec] = {}
    """By id, of every array but those inside a `shard_map`."""

    @property
    def devices(self) -> int:
        return math.prod(axis.size for axis in self.mesh)


class Workload(NamedTuple):
    """Of the whole call, over all its devices. None where it is not known."""

    parameters: int | None = None
    examples: int | None = None
    tokens: int | None = None
    model_flops: int = 0
    """Of its matmuls, without those that are rematerialised."""
    parameter_ids: frozenset[int] = frozenset()


class Contents(NamedTuple):
    """What was seen of an array's values."""

    low: float
    high: float
    step: float = 0
    """For whole numbers that differ, the largest number that divides every difference."""


class Program(NamedTuple):
    body: Block
    """Its inputs are the call's arguments, weights included."""
    constants: tuple[Tensor, ...] = ()
    donated: frozenset[int] = frozenset()
    """The ids of the inputs whose memory the results may take."""
    embedded: frozenset[int] = frozenset()
    """The ids of the constants that this jax would write into the compiled code."""
    arguments: Mapping[int, Input] = {}
    """By id. An array that the call closes over has no entry."""
    jitted: bool = False
    """The call is that of a jitted function, so `donated` is all that will be donated."""
    sharding: Sharding | None = None
    made_at: Mapping[int, tuple[Frame, ...]] = {}
    """By id, where an input was made, if that was seen."""
    added_gradients: int = 0
    """How many of the last results are gradients that `--train` added, with no optimizer to apply them."""
    is_keras: bool = False
    """It runs a Keras model, so a remedy must be one that Keras offers."""
    closure_names: Mapping[int, str] = {}
    """By id, the path of an array in a module that the call closes over."""
    jitted_by: str = ""
    """Such as `eqx.filter_jit`, if it is not a plain jit, whose options differ."""
    axis_devices: Mapping[str, tuple[int, ...]] = {}
    """For each axis of a mesh of real devices, the ids of those along it."""
    workload: Workload = Workload()
    called_at: tuple[Frame, ...] = ()
    """The user's stack, for a call that a script made."""
    contents: Mapping[int, Contents] = {}
    """By id, for literals, small constants, and the small arguments that a run had real values for."""

    @property
    def knows_weights(self) -> bool:
        """Whether anything says which arguments are weights."""
        return any(argument.is_weight for argument in self.arguments.values())
