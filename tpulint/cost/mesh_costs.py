"""Answers the sharding rules: what the collectives cost by mesh axis, and what every device holds whole."""

from collections import defaultdict
from collections.abc import Iterator

from tpulint.cost.estimate import Estimate
from tpulint.cost.liveness import LiveArray
from tpulint.cost.waste import Waste


def collectives_by_axis(estimate: Estimate) -> list[tuple[str, list[Waste]]]:
    """The costliest axes first. `how` is the collective's usual name."""
    names = {"psum": "all-reduce", "pmax": "all-reduce", "pmin": "all-reduce", "ppermute": "collective-permute"}
    axes: dict[str, list[Waste]] = defaultdict(list)
    for kernel, times in estimate.kernels():
        if kernel.kind == "collective":
            op = kernel.root
            primitive = op.primitive.removesuffix("_invariant").removesuffix("_reduced").removeprefix("unreduced_")
            size = max(tensor.data_bytes for tensor in op.inputs + op.outputs)
            how = names.get(primitive, primitive.replace("_", "-"))
            over = " and ".join(repr(axis.name) for axis in op.params["mesh_axes"])
            axes[over].append(Waste(op, kernel.seconds * times, size * times, times, how))
    return sorted(axes.items(), key=lambda item: -sum(waste.seconds for waste in item[1]))


def replicated_arrays(estimate: Estimate) -> Iterator[LiveArray]:
    """Those at the peak, largest first. A weight that is gathered for one matmul is sharded, and is not among them."""
    sharding = estimate.program.sharding
    arguments = {tensor.id for tensor in estimate.program.body.inputs}
    for array in estimate.memory.at_peak if sharding else ():
        is_copy = array.role != "argument" and array.tensor.id in arguments
        if sharding and array.tensor.id in sharding.replicated and not is_copy:
            yield array
