"""The keys of `[tool.tpulint.thresholds]`."""

from dataclasses import dataclass, field, fields, replace
from typing import Any


def _share(default: float) -> Any:
    return field(default=default, metadata={"most": 1})


@dataclass(frozen=True)
class Thresholds:
    """Each is spelled with hyphens in the settings. The first two are for all rules."""

    saving_share: float = _share(0.02)
    memory_share: float = _share(0.0625)
    padding_share: float = _share(0.03)
    memory_padding_mib: float = 256
    compiles: float = 8
    idle_share: float = _share(0.5)
    idle_traffic_mb: float = 16
    step_share: float = _share(0.1)
    step_microseconds: float = 20
    pass_share: float = _share(0.3)
    ridge_share: float = _share(0.1)
    like_ops: float = 8
    embedding_mib: float = 256
    memory_margin: float = 0.35
    donation_mib: float = 128
    peak_share: float = _share(0.5)
    scores_share: float = _share(0.125)
    unrolled_passes: float = 64
    constant_mib: float = 32
    dtype_share: float = _share(0.1)
    dtype_microseconds: float = 20
    svd_size: float = 256
    weight_share: float = _share(0.25)
    replicated_mib: float = 512
    replicated_share: float = _share(0.5)
    network_share: float = _share(0.5)
    network_microseconds: float = 100
    stalls: float = 5
    eager_ops: float = 8
    kernel_padding_mib: float = 32
    host_microseconds: float = 1000
    angle_error: float = 0.5
    summed_terms: float = 64
    chosen: tuple[str, ...] = ()
    """The fields that the user set."""

    def all_chosen(self) -> "Thresholds":
        return replace(self, chosen=tuple(each.name for each in KEYS.values()))


KEYS = {each.name.replace("_", "-"): each for each in fields(Thresholds) if each.name != "chosen"}
