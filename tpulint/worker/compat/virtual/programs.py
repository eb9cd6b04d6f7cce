"""Compiles and runs what jax has lowered for virtual devices."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.interpreters import mlir, pxla
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from jaxlib import xla_client
from jaxlib.mlir import ir

from tpulint.worker.compat.names import make_single_device_sharding
from tpulint.worker.compat.patches import wrap
from tpulint.worker.compat.virtual.arrays import on_data, on_device, placed, whole
from tpulint.worker.compat.virtual.devices import has_virtual, real_slice

_MESH = re.compile(r"(sdy\.mesh @\S+ = |mesh)<\[[^>]*")
_AXIS_SIZE, _DEVICE_IDS = re.compile(r'(?<="=)\d+'), re.compile(r", device_ids=.*")


def _moved(value: Any, devices: Sequence[Any]) -> Any:
    """A mesh, a sharding or several of them, on those of `devices` that have the same ids."""
    if isinstance(value, Mesh) and value.empty:
        return value
    if isinstance(value, Mesh):
        return Mesh(np.array(devices)[value.device_ids], value.axis_names, value.axis_types)
    if isinstance(value, NamedSharding):
        return value.update(mesh=_moved(value.mesh, devices))
    if hasattr(value, "_device_assignment"):
        own = [devices[each.id] for each in value._device_assignment]
        return make_single_device_sharding(own[0]) if len(own) == 1 else type(value)(own, value._hlo_sharding)
    return [_moved(each, devices) for each in value] if isinstance(value, list | tuple) else value


class _Executable:
    """Runs on one device, unless the program has code for each, as `shard_map` and `pmap` do."""

    _auto_spmd_lowering = False

    def __init__(self, compile: Callable[..., Any], module: Any, options: dict[str, Any]) -> None:
        self._compile, self._module, self._options = compile, module, options
        self._text = module.operation.get_asm()
        self._kept_var_idx, self._all_args_info = options["kept_var_idx"], options["all_args_info"]

    @functools.cached_property
    def _on_one_device(self) -> Any:
        """With every axis of size 1, the shardings in the program stay valid and split nothing."""
        text = _MESH.sub(lambda mesh: _AXIS_SIZE.sub("1", _DEVICE_IDS.sub("", mesh[0])), self._text)
        with mlir.make_ir_context():
            module = ir.Module.parse(re.sub(r"(?<=mhlo.num_partitions = )\d+", "1", text))
        device, options = jax.devices()[0], dict(self._options)
        for side in ("in_shardings", "out_shardings"):
            options[side] = [make_single_device_sharding(device)] * len(options[side])
        options |= {"device_list": xla_client.DeviceList((device,)), "num_devices": 1}
        return self._compile(module, **options | {"intermediate_shardings": None, "context_mesh": None})

    @functools.cached_property
    def _on_real_slice(self) -> Any:
        devices, options = real_slice().devices(), dict(self._options)
        for name in ("in_shardings", "out_shardings", "intermediate_shardings", "context_mesh"):
            options[name] = _moved(options[name], devices)
        options["device_list"] = xla_client.DeviceList(tuple(devices[each.id] for each in options["device_list"]))
        return self._compile(self._module, **options | {"backend": real_slice()})

    @property
    def _in_shardings(self) -> Any:
        return _moved(self._on_real_slice._in_shardings, jax.devices())

    @property
    def _out_shardings(self) -> Any:
        return _moved(self._on_real_slice._out_shardings, jax.devices())

    def __getattr__(self, name: str) -> Any:
        """Such as `memory_analysis`, which only the partitioned program can answer."""
        return getattr(self._on_real_slice, name)

    def create_cpp_call(self, *_: object) -> None:
        """None has jax use `call`."""

    def shard_const_args(self, constants: Any) -> Any:
        return constants

    def unsafe_call(self, *args: Any) -> list[Any]:
        avals = self._options["global_out_avals"]
        if "sdy.manual_computation" in self._text:
            moved = [on_data(functools.partial(on_device, real_slice().devices()[0]), arg) for arg in args]
            results, shardings = self._on_real_slice.unsafe_call(*moved), self._out_shardings
        else:
            results = self._on_one_device.unsafe_call(*map(whole, args))
            shardings = list(map(self._result_sharding, avals, self._options["out_shardings"]))
        return [placed(*each, committed=self._options["committed"]) for each in zip(avals, shardings, results)]

    call = unsafe_call

    def _result_sharding(self, aval: Any, stated: Any) -> Any:
        """If none is stated, a guess at propagation: as far as it can be, it is split like an input or a constraint."""
        options = self._options
        if isinstance(stated, Sharding):
            return pxla.maybe_concretize_mesh(stated, options["device_list"])
        known = [
            *zip(options["in_shardings"], options["global_in_avals"]),
            *((constraint, aval) for constraint in options["intermediate_shardings"] or ()),
        ]
        guesses = [
            NamedSharding(sharding.mesh, _shared_spec(sharding, like.shape, aval.shape))
            for sharding, like in known
            if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, Mesh)
        ]
        if (mesh := options["context_mesh"]) is not None and not mesh.empty:
            guesses.append(NamedSharding(mesh, PartitionSpec()))
        alone = make_single_device_sharding(options["device_list"][0])
        return max(guesses, key=lambda guess: sum(map(bool, guess.spec)), default=alone)


def _shared_spec(sharding: NamedSharding, shape: Sequence[int], other: Sequence[int]) -> Any:
    """The splits of an array of `shape`, on those axes on which `other` has the same size."""
    spec = []
    for axes, size, own in zip(sharding.spec, shape, other):
        names = axes if isinstance(axes, tuple) else (axes,) * isinstance(axes, str)
        fits = names and size == own and own % math.prod(sharding.mesh.shape[name] for name in names) == 0
        spec.append(axes if fits else None)
    while spec and spec[-1] is None:
        spec.pop()
    return PartitionSpec(*spec)


def install() -> None:
    def compiling(real: Callable[..., Any]) -> Any:
        def from_hlo(name: str, module: Any, **options: Any) -> Any:
            if has_virtual(options["device_list"] or ()):
                return _Executable(functools.partial(real, name), module, options)
            return real(name, module, **options)

        return staticmethod(from_hlo)

    wrap(pxla.UnloadedMeshExecutable, "from_hlo", compiling)
