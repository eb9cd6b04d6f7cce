"""Says which versions of jax and Flax work together. `benchmarks/flax_versions.py` writes the table."""

import importlib.metadata
import itertools
import json
import sys
from collections.abc import Collection, Iterable
from pathlib import Path


def advice_for_installed_pair() -> str:
    try:
        return pair_advice(importlib.metadata.version("flax"), importlib.metadata.version("jax"), sys.executable)
    except importlib.metadata.PackageNotFoundError:
        return ""


def pair_advice(flax: str, jax: str, python: str) -> str:
    """For a pair that has just failed. Empty if it is known to work, since the cause is then another."""
    table = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    jaxes_for = {version: jaxes.split() for version, jaxes in table["works"].items()}
    jaxes, flaxes = jaxes_for.get(flax, []), [version for version in jaxes_for if jax in jaxes_for[version]]
    if jax in jaxes:
        return ""
    ways = []
    # Teams pin jax, so the way that keeps it comes first.
    if flaxes:
        ways.append(f"this jax works with flax {_spans(flaxes, jaxes_for)} (pip install flax=={flaxes[-1]})")
    if jaxes:
        ways.append(f"this flax works with jax {_spans(jaxes, table['tried'].split())} (pip install jax=={jaxes[-1]})")
    if not ways:
        newest = next(version for version in reversed(jaxes_for) if jaxes_for[version])
        ways.append(f"the newest pair known to work is: pip install flax=={newest} jax=={jaxes_for[newest][-1]}")
    return f"flax {flax} does not work with jax {jax} under {python}: {', and '.join(ways)}"


def _spans(working: Collection[str], tried: Iterable[str]) -> str:
    runs = [list(run) for works, run in itertools.groupby(tried, working.__contains__) if works]
    return " or ".join(f"{run[0]} to {run[-1]}" if run[1:] else run[0] for run in runs)
