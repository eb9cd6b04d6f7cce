"""What differs between the versions of Flax NNX that go with the supported versions of jax."""

import contextlib
import sys
from typing import Any


def without_eager_sharding() -> contextlib.AbstractContextManager[Any]:
    """Lets a variable with sharding metadata be made with no mesh in force. The user's code has imported NNX."""
    nnx, flax = sys.modules["flax.nnx"], sys.modules["flax"]
    context: contextlib.AbstractContextManager[Any]
    if hasattr(nnx, "use_eager_sharding"):
        context = nnx.use_eager_sharding(False)
    else:
        context = flax.config.temp_flip_flag("always_shard_variable", False)
    return context
