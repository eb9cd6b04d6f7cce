"""What the session and a server that stays warm tell each other, beside the jobs."""

import os
from collections.abc import Iterable, Mapping

CANCEL, OUT_OF_DATE = b"\n", b"out of date\n"
"""The second says that a library which the server had imported has since been installed anew."""
WARM_FILE, IMPORTED_FILE = "warm", "imported"
NOT_SHAREABLE = "-"
_SHAREABLE = frozenset(
    {"flax.linen", "flax.nnx", "flax.training.train_state", "equinox", "haiku", "optax", "chex", "einops"}
    | {"ml_collections", "jax.experimental.pallas", "jax.experimental.pallas.tpu", "tpulint.worker.observe"}
)
"""Slow to import, and known to start no thread and no backend."""
_READ_ON_IMPORT = ("FLAX_", "EQX_", "HAIKU_")


def shareable(modules: Iterable[str], before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Those of a job's modules that can be imported ahead of the next job, given what it did to the environment."""
    if any(name.startswith(_READ_ON_IMPORT) and before.get(name) != after[name] for name in after):
        return [NOT_SHAREABLE]
    return sorted(_SHAREABLE.intersection(modules))


def shareable_among(files: Iterable[str]) -> set[str]:
    """By the files that a job read, for one whose result came from the cache."""
    stems = {file.removesuffix(".py").removesuffix(f"{os.sep}__init__").replace(os.sep, ".") for file in files}
    return {name for name in _SHAREABLE if any(stem.endswith(f".{name}") for stem in stems)}
