"""Turns a jaxpr into a Program: calls inlined, dead code dropped, and nothing of jax left in it."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal

from tpulint.ir.pallas import PARAMETER as KERNEL
from tpulint.ir.program import Block, Contents, Frame, Input, MeshAxis, Op, Program, Tensor
from tpulint.ir.workload import with_workload
from tpulint.sharding.per_device import Stated, per_device
from tpulint.worker.compat.jaxprs import (
    constants_of,
    embeds_constants,
    is_in_host_memory,
    runs_on_host,
    without_dead_code,
)
from tpulint.worker.compat.names import jaxprs_in_params
from tpulint.worker.compat.pallas import KERNEL_CALLS
from tpulint.worker.runtime.frames import frames_of_equation, made_at
from tpulint.worker.tracing.contents import array_contents, scalar_contents
from tpulint.worker.tracing.kernel_refusals import KernelRefusals
from tpulint.worker.tracing.pallas_call import kernel_params
from tpulint.worker.tracing.pallas_tables import Tables
from tpulint.worker.tracing.params import plain_params
from tpulint.worker.tracing.refusals import lowering_refusal
from tpulint.worker.tracing.shardings import ShardingReader, sharding_of

_SHORT_KINDS = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}


def short_dtype(dtype: Any) -> str:
    if jax.numpy.issubdtype(dtype, jax.dtypes.prng_key):
        return "key"
    return re.sub(r"^(bfloat|float|uint|int|complex)", lambda kind: _SHORT_KINDS[kind[1]], str(dtype)).replace("_", "")


def _bits(dtype: Any) -> int:
    width = re.match(r"[a-z]+(\d+)", short_dtype(dtype))
    return int(width[1]) if width else 8 * getattr(dtype, "itemsize", 0)


class Placement(NamedTuple):
    """The devices and the shardings that a call runs with."""

    devices: int = 1
    values: Sequence[Any] = ()
    """The jaxpr's inputs, or whatever has their shardings."""
    result_shardings: Sequence[Any] = ()
    bound_axes: Sequence[tuple[str, int]] = ()
    """The named axes that the call is traced under, as in `shard_map`, so its shapes are per device."""
    returns_gradients: bool = False


def to_program(
    closed: Any,
    donated: Iterable[int] = (),
    *,
    jitted_at: tuple[Frame, ...] = (),
    arguments: Sequence[Input] = (),
    placement: Placement | None = None,
) -> Program:
    """Arrays that the call closes over count as arguments if they are abstract, as weights are.

    `donated` holds positions among the jaxpr's inputs. Those that a jit at its top level donates are added.
    `jitted_at` is the stack of the call, when the jaxpr is the very body of a jit.
    `arguments` describes the jaxpr's inputs, in order. The Program is that of one device.
    """
    jaxpr = without_dead_code(closed.jaxpr)
    placement = placement or Placement()
    shardings = ShardingReader(placement.bound_axes)
    flattener = _Flattener(jitted_at, shardings)
    inputs = [flattener.tensor(var.aval) for var in jaxpr.invars]
    for place, value in enumerate(placement.values[: len(inputs)]):
        if is_in_host_memory(sharding_of(value)[0]):
            inputs[place] = inputs[place]._replace(on_host=True)
    captured = {var: flattener.tensor(var.aval) for var in jaxpr.constvars}
    for tensor, value in zip(captured.values(), closed.consts):
        (inputs if isinstance(value, jax.core.Tracer) else flattener.constants).append(tensor)
        flattener.note(tensor, value)
    for tensor, value, argument in zip(inputs, placement.values, arguments) if jitted_at else ():
        flattener.contents[tensor.id] = None if argument.is_weight else array_contents(value)
    placed = [*zip(inputs, placement.values, jaxpr.invars), *zip(captured.values(), closed.consts, jaxpr.constvars)]
    for tensor, value, var in placed:
        shardings.pin_argument(tensor, value, var.aval)
    outside_jit = 0 if jitted_at else len(flattener.constants)
    ops: list[Op] = []
    known = dict(zip(jaxpr.invars, inputs)) | captured
    given = {inputs[position].id for position in donated} | {known[var].id for var in _donated(jaxpr) if var in known}
    outputs = flattener.inline(jaxpr, known, ops, (), "")
    outputs = flattener.constrained(outputs, placement.result_shardings, ops, jitted_at, "")
    # Under a named axis, the call is one device's already.
    flattener.kernel_refusals.answer({} if placement.bound_axes else shardings.sizes, jitted_at)
    embedded = [*flattener.constants[outside_jit:], *(captured[var] for var in _closed_over(jaxpr) if var in captured)]
    program = Program(
        Block(tuple(inputs), tuple(ops), tuple(outputs)),
        tuple(flattener.constants),
        frozenset(given),
        frozenset(tensor.id for tensor in embedded if embeds_constants()),
        {tensor.id: argument for tensor, argument in zip(inputs, arguments)},
        jitted=bool(jitted_at),
        called_at=jitted_at,
        axis_devices=shardings.axis_devices,
        contents={key: contents for key, contents in flattener.contents.items() if contents},
        made_at={
            tensor.id: frames for tensor, value in zip(captured.values(), closed.consts) if (frames := made_at(value))
        },
    )
    program = with_workload(program, math.prod(size for _, size in placement.bound_axes))
    mesh = tuple(MeshAxis(*axis) for axis in shardings.sizes.items())
    stated = Stated(shardings.pins, mesh, shardings.places, flattener.free_id(), placement.returns_gradients)
    return per_device(program, stated, placement.devices)


def _closed_over(jaxpr: Any) -> list[Any]:
    """The tracers that a jit closes over, which jax passes to it as arguments without a name."""
    return [
        var
        for equation in jaxpr.eqns
        if equation.primitive.name == "jit"
        for var, name in zip(equation.invars, equation.params["jaxpr"].jaxpr.debug_info.arg_names or ())
        if not name and not isinstance(var, Literal)
    ]


def _donated(jaxpr: Any) -> list[Any]:
    return [
        var
        for equation in jaxpr.eqns
        for var, donates in zip(equation.invars, equation.params.get("donated_invars", ()))
        if donates and not isinstance(var, Literal)
    ]


class _Flattener:
    def __init__(self, callers: tuple[Frame, ...], shardings: ShardingReader) -> None:
        self._callers, self._shardings = callers, shardings
        self.constants: list[Tensor] = []
        self._ids = itertools.count()
        self._dtypes: dict[Any, tuple[str, int]] = {None: ("token", 0)}
        self._scalars: dict[tuple[Any, str], Tensor] = {}
        self._chains: dict[tuple[Frame, ...], tuple[Frame, ...]] = {}
        self._widened_from: dict[int, Tensor] = {}
        self._on_host = self._has_own_partitioning = False
        self.kernel_refusals = KernelRefusals()
        self.tables = Tables()
        self.contents: dict[int, Contents | None] = {}
        self._closed_over: dict[Any, Any] = {}

    def note(self, constant: Tensor, value: Any) -> None:
        self.tables.note(constant, value)
        self.contents[constant.id] = array_contents(value)

    def tensor(self, aval: Any) -> Tensor:
        # A future stands for the array that its collective will give.
        aval = aval if hasattr(aval, "dtype") else getattr(aval, "inner_aval", aval)
        dtype = getattr(aval, "dtype", None)
        if dtype not in self._dtypes:
            self._dtypes[dtype] = short_dtype(dtype), _bits(dtype)
        shape = tuple(map(int, getattr(aval, "shape", ())))
        return Tensor(next(self._ids), shape, *self._dtypes[dtype], is_in_host_memory(aval))

    def free_id(self) -> int:
        return next(self._ids)

    def constrained(
        self, tensors: Sequence[Tensor], shardings: Sequence[Any], ops: list[Op], frames: tuple[Frame, ...], module: str
    ) -> list[Tensor]:
        """Makes ops of the shardings that a jit gives its arguments or results."""
        results = list(tensors)
        for place, (tensor, sharding) in enumerate(zip(tensors, shardings)):
            on_host = is_in_host_memory(sharding)
            if on_host or (isinstance(sharding, jax.sharding.NamedSharding) and sharding.mesh.size > 1):
                results[place] = result = tensor._replace(id=self.free_id(), on_host=on_host or tensor.on_host)
                self._shardings.pin(result, sharding)
                ops.append(Op("sharding_constraint", (tensor,), (result,), {"at_boundary": True}, frames, module))
        return results

    def _scalar(self, literal: Any) -> Tensor:
        """Equal literals share an id, so that the cost model can see that two ops are the same."""
        key = literal.aval.dtype, repr(literal.val)
        if key not in self._scalars:
            self._scalars[key] = self.tensor(literal.aval)
            self.contents[self._scalars[key].id] = scalar_contents(literal.val, literal.aval.dtype)
        return self._scalars[key]

    def inline(
        self, jaxpr: Any, known: dict[Any, Tensor], ops: list[Op], outer: tuple[Frame, ...], scope: str
    ) -> list[Tensor]:
        """Appends the jaxpr's ops to `ops`, and returns its results."""

        def read(var: Any) -> Tensor:
            if not isinstance(var, Literal) and var in known:
                return known[var]
            if isinstance(var, Literal) and not getattr(var.aval, "shape", ()):
                return self._scalar(var)
            constant = self.tensor(var.aval)
            if constant.shape:
                self.constants.append(constant)
                self.note(constant, var.val if isinstance(var, Literal) else self._closed_over.get(var))
            if not isinstance(var, Literal):
                known[var] = constant
            return constant

        for equation in jaxpr.eqns:
            frames = frames_of_equation(equation, outer, self._callers)
            frames = self._chains.setdefault(frames, frames)
            module = "/".join(filter(None, (scope, str(equation.source_info.name_stack))))
            was_on_host, self._on_host = self._on_host, self._on_host or runs_on_host(equation)
            had_own_partitioning = self._has_own_partitioning
            self._has_own_partitioning |= equation.primitive.name == "custom_partitioning"
            outputs = self._equation(equation, [read(var) for var in equation.invars], ops, frames, module)
            self._on_host, self._has_own_partitioning = was_on_host, had_own_partitioning
            known.update(zip(equation.outvars, outputs))
        return [read(var) for var in jaxpr.outvars]

    def _equation(
        self, equation: Any, inputs: list[Tensor], ops: list[Op], frames: tuple[Frame, ...], module: str
    ) -> Sequence[Tensor]:
        name, params = equation.primitive.name, equation.params
        inner = list(jaxprs_in_params(params))
        self._closed_over.update(constants_of(params) if inner else ())
        if name in _CHOSEN_BODIES:
            inner = _CHOSEN_BODIES[name](params, inner)
        if name == "cond" and len(inner) == 1:
            inputs = inputs[1:]
        if name == "custom_linear_solve":
            counts = params["const_lengths"]
            inputs = inputs[counts.matvec + counts.vecmat :][: counts.solve] + inputs[sum(counts) :]
        if params.get("differentiated") and params.get("prevent_cse") and inputs:
            # As jax does, lest the compiler merge what `remat` recomputes with the forward pass.
            fenced = [self.tensor(var.aval) for var in equation.invars]
            ops.append(Op("optimization_barrier", tuple(inputs), tuple(fenced), {}, frames, module))
            inputs = fenced
        if name not in _OWN_SCOPE and len(inner) == 1 and _is_plain_call(inner[0], inputs, equation):
            before, after = (params.get(f"{side}_shardings", ()) if name == "jit" else () for side in ("in", "out"))
            inputs = self.constrained(inputs, before, ops, frames, module)
            results = self.inline(inner[0], dict(zip(inner[0].invars, inputs)), ops, frames, module)
            return self.constrained(results, after, ops, frames, module)
        outputs = tuple(self.tensor(var.aval) for var in equation.outvars)
        on_mesh = self._shardings.params(equation, outputs)
        if on_mesh.get("mesh_axes") == () and inputs[0].size > outputs[0].size:
            # Over an axis that `vmap` named.
            name, on_mesh = _REDUCTIONS.get(name, "reduce_sum"), {"axes": params["axes"]}
        elif on_mesh.get("mesh_axes") == ():
            # A collective of one device.
            name = "copy" if len(outputs) > 1 or inputs[0].shape == outputs[0].shape else "reshape"
        bodies = tuple(self._body(jaxpr, equation, inputs, frames, module) for jaxpr in inner)
        trips = None if name == "while" else int(params["length"]) if name == "scan" else 1
        plain = plain_params(equation) | on_mesh | self._follow_widening(name, inputs, outputs)
        plain |= kernel_params(equation, self.tensor, self.tables.of(inputs), frames, self._callers, module)
        self.tables.through(name, inputs, outputs)
        if self._on_host:
            plain["on_host"] = True
        elif KERNEL in plain:
            self.kernel_refusals.ask(equation, plain, frames, self._has_own_partitioning)
        elif refusal := lowering_refusal(equation):
            plain["refusal"] = refusal
        ops.append(Op(name, tuple(inputs), outputs, plain, frames, module, bodies, trips))
        return outputs

    def _follow_widening(self, name: str, inputs: list[Tensor], outputs: tuple[Tensor, ...]) -> dict[str, Any]:
        """The compiler multiplies an operand that was cast up as the narrower dtype that it came from."""
        if name in _KEEP_VALUES:
            source = self._widened_from.get(inputs[0].id, inputs[0])
            if source.bits < outputs[0].bits:
                self._widened_from[outputs[0].id] = source
        elif name in ("dot_general", "conv_general_dilated") and any(t.id in self._widened_from for t in inputs):
            return {"source_dtypes": tuple(self._widened_from.get(t.id, t).dtype for t in inputs)}
        return {}

    def _body(self, jaxpr: Any, equation: Any, outer: list[Tensor], frames: tuple[Frame, ...], module: str) -> Block:
        inputs = [self.tensor(var.aval) for var in jaxpr.invars]
        if equation.primitive.name in ("scan", "shard_map"):
            # An argument's type does not always say that its sharding keeps it on the host.
            inputs = [inner._replace(on_host=True) if given.on_host else inner for inner, given in zip(inputs, outer)]
        self.tables.into(equation, jaxpr, outer, inputs)
        ops: list[Op] = []
        outputs = self.inline(jaxpr, dict(zip(jaxpr.invars, inputs)), ops, frames, module)
        return Block(tuple(inputs), tuple(ops), tuple(outputs))


def _is_plain_call(jaxpr: Any, inputs: list[Tensor], equation: Any) -> bool:
    def shapes(variables: Sequence[Any]) -> list[tuple[int, ...]]:
        return [tuple(getattr(var.aval, "shape", ())) for var in variables]

    return shapes(jaxpr.invars) == [t.shape for t in inputs] and shapes(jaxpr.outvars) == shapes(equation.outvars)


def _tpu_branch(params: dict[str, Any], branches: list[Any]) -> list[Any]:
    """`lax.platform_dependent` is a cond whose branch is fixed when it is compiled."""
    platforms = params.get("branches_platforms") or ()
    return [branch for branch, names in zip(branches, platforms) if names is None or "tpu" in names][:1] or branches


_KEEP_VALUES = ("convert_element_type", "reshape", "squeeze", "transpose", "broadcast_in_dim")
_REDUCTIONS = {"pmax": "reduce_max", "pmin": "reduce_min"}
_OWN_SCOPE = ("scan", "while", "shard_map")
_CHOSEN_BODIES: dict[str, Callable[[dict[str, Any], list[Any]], list[Any]]] = {
    "cond": _tpu_branch,
    "while": lambda params, _: list(jaxprs_in_params({key: params[key] for key in ("body_jaxpr", "cond_jaxpr")})),
    # Its other bodies exist for differentiation only.
    "custom_linear_solve": lambda params, _: list(jaxprs_in_params({"solve": params["jaxprs"].solve})),
    # XLA never sees a kernel's ops, so they are kept apart, in its parameters.
    **dict.fromkeys(KERNEL_CALLS, lambda params, _: []),
}
