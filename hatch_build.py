"""Adds the `flax` extra to `pip install .` in an environment with no jax, so that a Flax model traces there at once.

Flax cannot be a dependency of every install: pip would upgrade a project's pinned jax to suit the newest Flax.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The throwaway environments in which uv and `build` make a wheel have no pip, and say nothing of where it will go.
_HAS_PIP_BUT_NO_JAX = "from importlib.util import find_spec; assert find_spec('pip') and not find_spec('jax')"


class FlaxForBareEnvironments(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # pip unpacks an address or an archive into such a folder, and may cache its wheel for other environments.
        is_download = any(part.startswith("pip-") for part in Path(self.root).parts)
        # -E undoes pip's build isolation, which hides the environment's packages.
        answer = subprocess.run([sys.executable, "-EP", "-c", _HAS_PIP_BUT_NO_JAX], capture_output=True)
        if answer.returncode == 0 and not is_download:
            build_data["dependencies"] += self.metadata.core.optional_dependencies["flax"]
