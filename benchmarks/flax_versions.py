"""Rewrites the table of the versions of jax that each Flax works with, by trying every pair. It needs uv.

python benchmarks/flax_versions.py --jax 0.7.2 0.8.0 ... --flax 0.10.0 0.10.1 ...

A pair works if a gradient traces in both Linen and NNX.
Run it with a Python that the newest of both support, and give the versions oldest first.
"""

import argparse
import importlib.metadata
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

TABLE = Path(__file__).parents[1] / "tpulint/worker/compat/flax_versions.json"
FLAX_NEEDS = ["msgpack", "optax", "orbax-checkpoint", "pyyaml", "rich", "treescope", "typing-extensions"]
TRIAL = """
import os, sys
import jax, jax.numpy as jnp, optax

def linen(x):
    import flax.linen as nn
    model = nn.remat(nn.Dense)(8)
    return jax.grad(lambda params: model.apply(params, x).sum())(model.init(jax.random.key(0), x))

def nnx(x):
    from flax import nnx
    step = nnx.jit(lambda model, x: nnx.grad(lambda model: model(x).sum())(model))
    return step(nnx.Linear(8, 8, rngs=nnx.Rngs(0)), x)

for folder in sys.argv[1:]:
    if not os.fork():
        sys.path.insert(0, folder)
        try:
            for step in (linen, nnx):
                jax.eval_shape(step, jax.ShapeDtypeStruct((8, 8), "float32"))
            print(os.path.basename(folder), flush=True)
        except Exception as error:
            print(jax.__version__, os.path.basename(folder), repr(error)[:150], file=sys.stderr)
        os._exit(0)
    os.wait()
"""


def install(*arguments: str | Path) -> None:
    subprocess.run(["uv", "pip", "install", "--quiet", *arguments], check=True)


def accepts(flax: Path, jax: str) -> bool:
    """Advice that pip would call a conflict is of no use."""
    (distribution,) = importlib.metadata.distributions(path=[str(flax)])
    return all(jax in each.specifier for each in map(Requirement, distribution.requires) if each.name == "jax")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jax", nargs="+", required=True)
    parser.add_argument("--flax", nargs="+", required=True)
    options = parser.parse_args()
    works = {flax: [] for flax in options.flax}
    with tempfile.TemporaryDirectory() as scratch:
        python, folders = Path(scratch, "env/bin/python"), [Path(scratch, flax) for flax in options.flax]
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, python.parents[1]], check=True)
        for folder in folders:
            install("--python", python, "--no-deps", "--target", folder, f"flax=={folder.name}")
        for jax in options.jax:
            install("--python", python, f"jax=={jax}", *FLAX_NEEDS)
            trial = [python, "-W", "ignore", "-c", TRIAL, *(folder for folder in folders if accepts(folder, jax))]
            for flax in subprocess.check_output(trial, text=True).split():
                works[flax].append(jax)
    table = {"tried": " ".join(options.jax), "works": {flax: " ".join(jaxes) for flax, jaxes in works.items()}}
    TABLE.write_text(json.dumps(table, indent=0) + "\n")


if __name__ == "__main__":
    main()
