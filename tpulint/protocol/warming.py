"""What the session and a server that stays warm tell each other, beside the jobs."""

from collections.abc import Iterable, Mapping

CANCEL, OUT_OF_DATE = b"\n", b"out of date\n"
"""The second says that a library which the server had imported has since been installed anew."""
PRELOAD_FILE, IMPORTED_FILE = "preload", "imported"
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
