import re
import textwrap
from pathlib import Path

import pytest

from tpulint.session.settings import Settings
from tpulint.session.source_check import SourceCheck
from tpulint.source.files import Sources

PRELUDE = """\
import functools, math, time
from functools import partial
import equinox as eqx, flax.linen as nn, jax, jax.numpy as jnp, numpy as np, optax
from flax import nnx
from jax import lax
batches, data, model, w, x = np.load('things')
def f(w, x): return w @ x
@jax.jit
def step(w, x): return w - x.mean(), jnp.sum(w * x)
"""


@pytest.fixture
def marked(project):
    """Checks that the source rules find just what comments such as `# warning: TPU202` mark, in any of the files."""

    def check(code, name="train.py", **others):
        files = {name: PRELUDE + textwrap.dedent(code), **{f"{stem}.py": text for stem, text in others.items()}}
        expected = [
            (path, number, *mark)
            for path, text in files.items()
            for number, line in enumerate(project.write(path, text).read_text().split("\n"), 1)
            for mark in re.findall(r"# (note|warning|error): (TPU\d+)", line)
        ]
        found = SourceCheck(Sources()).findings(Path(name), Settings())
        assert sorted((each.path, each.line, each.severity, each.code) for each in found) == sorted(expected)
        return found

    return check
