"""Gives a script that compiles a function ahead of time tpulint's estimates, in place of the compiler's figures."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import TYPE_CHECKING, Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from tpulint.hardware.chips import Chip, published_chip
from tpulint.hardware.slices import devices_per_chip, topology_of
from tpulint.ir.primitives import kind_of
from tpulint.protocol.messages import Job
from tpulint.worker.compat.ahead_of_time import intercept_ahead_of_time
from tpulint.worker.compat.dispatch import Dispatch, committed_sharding
from tpulint.worker.compat.names import make_single_device_sharding
from tpulint.worker.compat.stacks import JAX_FOLDER
from tpulint.worker.runtime.frames import HOOK_FOLDERS, is_tool_file
from tpulint.worker.tracing.flatten import Placement, to_program
from tpulint.worker.tracing.results import result_shardings
from tpulint.worker.tracing.shardings import named_sharding_of

if TYPE_CHECKING:
    from tpulint.cost.timeline import Timeline

_Run = Callable[[Dispatch], Sequence[Any]]


@dataclass(frozen=True)
class CompiledMemoryStats:
    """One device's, under the names of jax's own."""

    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int
    peak_memory_in_bytes: int
    generated_code_size_in_bytes: int = 0
    host_argument_size_in_bytes: int = 0
    host_output_size_in_bytes: int = 0
    host_alias_size_in_bytes: int = 0
    host_temp_size_in_bytes: int = 0
    host_generated_code_size_in_bytes: int = 0


@dataclass
class _Estimate:
    call: Dispatch
    chip: Chip
    run: _Run
    on_compile: Callable[[], None]

    @functools.cached_property
    def _given(self) -> list[Any]:
        stated = zip(self.call.shardings("in"), self.call.leaves)
        return [own or committed_sharding(leaf) or _of_tracer(leaf) for own, leaf in stated]

    @functools.cached_property
    def _results(self) -> list[Any]:
        call = self.call._replace(params=self.call.params | {"in_shardings": self._given})
        return [sharding for sharding, _ in result_shardings(call)]

    @functools.cached_property
    def _unstated(self) -> Any:
        """An array that nothing places is copied to all of the call's devices."""
        known = [sharding for sharding in (*self._given, *self._results) if sharding]
        mesh = next((sharding.mesh for sharding in known if isinstance(sharding, NamedSharding)), None)
        if mesh:
            return NamedSharding(mesh, PartitionSpec())
        return known[0] if known else make_single_device_sharding(jax.local_devices()[0])

    @property
    def in_shardings(self) -> list[Any]:
        return [sharding or self._unstated for sharding in self._given]

    @property
    def out_shardings(self) -> list[Any]:
        return [sharding or self._unstated for sharding in self._results]

    @functools.cached_property
    def _timeline(self) -> "Timeline":
        # Few scripts ask, so the others do not load the cost model.
        from tpulint.cost.timeline import Timeline

        donated = [place for place, donates in enumerate(self.call.donated) if donates]
        placement = Placement(values=self._given, result_shardings=self.call.shardings("out"))
        return Timeline(to_program(self.call.closed, donated, placement=placement), self.chip)

    def memory_analysis(self) -> CompiledMemoryStats:
        from tpulint.cost.layout.hbm import hbm_bytes

        timeline = self._timeline
        roles, peak = Counter(timeline.memory.by_role()), timeline.memory.peak_bytes
        results = sum(hbm_bytes(tensor, self.chip) for tensor in timeline.program.body.outputs)
        temporaries = peak - roles["argument"] - roles["result"]
        return CompiledMemoryStats(roles["argument"], results, results - roles["result"], temporaries, peak)

    def cost_analysis(self) -> dict[str, float]:
        timeline = self._timeline
        vector_ops = ((op, times) for op, times in timeline.ops() if kind_of(op) in ("elementwise", "reduction"))
        vector_flops = sum(times * max(tensor.size for tensor in op.inputs + op.outputs) for op, times in vector_ops)
        return {
            "flops": float(timeline.matmul_flops + vector_flops),
            "bytes accessed": float(timeline.traffic_bytes),
            "optimal_seconds": timeline.seconds,
        }


def _of_tracer(value: Any) -> Any:
    """In a file that is only checked, the arguments are tracers."""
    sharding = named_sharding_of(value) if isinstance(value, jax.core.Tracer) else None
    return sharding if sharding and isinstance(sharding.mesh, jax.sharding.Mesh) else None


def _is_asked_by_script() -> bool:
    """tpulint lowers too, and needs the real thing."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith((JAX_FOLDER, *HOOK_FOLDERS)):
        frame = frame.f_back
    return not (frame and is_tool_file(frame.f_code.co_filename))


def answer_compiles(
    job: Job,
    run: _Run = lambda call: call.execute(),
    on_lower: Callable[[Dispatch], Callable[[], None]] = lambda _: lambda: None,
) -> None:
    """`run` answers a call of the compiled function. `on_lower` gives what to call once it is compiled."""
    chip, devices = published_chip(job.chip), job.devices or 1
    if devices > 1:
        topology = topology_of(chip.name, max(1, devices // devices_per_chip(chip.name)))
        chip = replace(chip, devices=devices, topology=topology)
    intercept_ahead_of_time(lambda call: _Estimate(call, chip, run, on_lower(call)), _is_asked_by_script)
