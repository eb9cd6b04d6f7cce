"""Lowers a jaxpr that was traced on the CPU for devices that only the compiler knows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tpulint.worker.compat.names import make_single_device_sharding, set_mesh
from tpulint.worker.compiling.meshes import MeshMover
from tpulint.worker.tracing.calls import Traced
from tpulint.worker.tracing.shardings import named_sharding_of


def lower(traced: Traced, devices_for: Callable[[int], Sequence[Any]]) -> Any:
    """Lowers with the Program's arguments and donations, so that the compiler's figures compare with the estimates."""
    closed, program = traced.closed, traced.program
    weights = [var.aval for var, value in zip(closed.jaxpr.constvars, closed.consts) if _is_weight(value)]
    avals = [*closed.in_avals, *weights]
    stated = [*traced.shardings, *[None] * len(closed.in_avals)][: len(closed.in_avals)]
    stated += [named_sharding_of(value) for value in closed.consts if _is_weight(value)]
    stated = [sharding or _in_type(aval) for sharding, aval in zip(stated, avals)]
    names, sizes = zip(*traced.axes) if traced.axes else ((), ())
    survey = MeshMover(None)
    _moved(survey, traced, stated, avals)
    mover = MeshMover(survey.placed_on(devices_for, math.prod(sizes)))
    jaxpr, shardings, result_shardings = _moved(mover, traced, stated, avals)

    def step(*arrays: Any) -> Any:
        inputs, given = arrays[: len(closed.in_avals)], iter(arrays[len(closed.in_avals) :])
        return jax.core.eval_jaxpr(
            jaxpr, [next(given) if _is_weight(each) else mover.move(each) for each in closed.consts], *inputs
        )

    options: dict[str, Any] = {"keep_unused": True}
    options["donate_argnums"] = [place for place, each in enumerate(program.body.inputs) if each.id in program.donated]
    if any(result_shardings):
        options["out_shardings"] = result_shardings
    if names:
        return _lower_mapped(step, avals, closed.out_avals, mover.concrete(sizes, names), options)
    # On a mesh, the compiler chooses for an argument that states no sharding, as it would on a real slice.
    alone = None if mover.widest else make_single_device_sharding(devices_for(1)[0])
    if alone and not avals:
        # Nothing else would say which device it is for.
        options["out_shardings"] = alone
    with set_mesh(mover.widest):
        return jax.jit(step, **options).lower(*(_like(a, a.shape, s or alone) for a, s in zip(avals, shardings)))


def _moved(mover: MeshMover, traced: Traced, stated: list[Any], avals: list[Any]) -> tuple[Any, list[Any], list[Any]]:
    # Concrete meshes come first, so that an abstract one can take their devices.
    closed, results, _ = mover.move([traced.closed, list(traced.result_shardings), stated])
    arguments = list(map(mover.argument, stated, avals))
    mover.settle()
    return closed.jaxpr, arguments, results


def _is_weight(constant: Any) -> bool:
    return isinstance(constant, jax.core.Tracer)


def _in_type(aval: Any) -> NamedSharding | None:
    sharding = getattr(aval, "sharding", None)
    return sharding if sharding and sharding.mesh.explicit_axes else None


def _like(aval: Any, shape: tuple[int, ...], sharding: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)


def _lower_mapped(
    step: Callable[..., Any], avals: list[Any], results: list[Any], mesh: Mesh, options: dict[str, Any]
) -> Any:
    """Lowers under `shard_map` a call that uses named axes, whose shapes are therefore per device."""

    def spec(aval: Any) -> PartitionSpec:
        return PartitionSpec(mesh.axis_names) if aval.shape else PartitionSpec()

    def mapped(*arrays: Any) -> Any:
        in_specs, out_specs = tuple(map(spec, avals)), list(map(spec, results))
        return jax.shard_map(step, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)(*arrays)

    shapes = [(aval.shape[0] * mesh.size, *aval.shape[1:]) if aval.shape else () for aval in avals]
    arguments = [_like(aval, shape, NamedSharding(mesh, spec(aval))) for aval, shape in zip(avals, shapes)]
    with set_mesh(None):
        return jax.jit(mapped, **options).lower(*arguments)
