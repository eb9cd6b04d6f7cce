"""Names that have moved between the supported versions of jax."""

from collections.abc import Callable
from typing import Any

import jax
from jax._src.core import jaxprs_in_params, set_current_trace, take_current_trace
from jax._src.mesh import empty_concrete_mesh
from jax._src.tree_util import flatten_one_level

try:
    from jax._src.random.prng import PRNGKeyArray
except ImportError:
    from jax._src.prng import PRNGKeyArray  # type: ignore[import-not-found, no-redef]

__all__ = [
    "PRNGKeyArray",
    "flatten_one_level",
    "jaxprs_in_params",
    "make_single_device_sharding",
    "set_current_trace",
    "take_current_trace",
]

make_single_device_sharding: Callable[..., Any] = (
    getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
)


def set_mesh(mesh: Any) -> Any:
    """Older versions do not take None for no mesh."""
    return jax.set_mesh(empty_concrete_mesh if mesh is None else mesh)
