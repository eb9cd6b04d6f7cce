"""What differs between the versions of Flax NNX that go with the supported versions of jax."""

import sys
from typing import Any


def without_eager_sharding() -> Any:
    """A context in which a variable with sharding metadata needs no mesh. The user's code has imported NNX."""
    nnx, flax = sys.modules["flax.nnx"], sys.modules["flax"]
    if hasattr(nnx, "use_eager_sharding"):
        return nnx.use_eager_sharding(False)
    return flax.config.temp_flip_flag("always_shard_variable", False)
