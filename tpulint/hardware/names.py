"""Reads the names that Google Cloud, GKE and jax give chips and slices."""

import math
import re
from typing import NamedTuple

from tpulint.base.errors import UsageError
from tpulint.hardware.slices import topology_of, torus_axes, wraps

MACHINE_FAMILIES = {
    "ct3": "v3",
    "ct3p": "v3",
    "ct4l": "v4i",
    "ct4p": "v4",
    "ct5l": "v5e",
    "ct5lp": "v5e",
    "ct5p": "v5p",
    "ct6e": "v6e",
    "v7": "v7",
    "v7x": "v7x",
}
"""Compute Engine's, as GKE's cluster autoscaler lists them. The last two are written `tpu7` and `tpu7x`."""
_LITE = {"4": "v4i", "5": "v5e", "6": "v6e"}
_MACHINE = re.compile(r"(\w+)-(?:hightpu|standard|ultranet)-(\d{1,4})t")
_TOPOLOGY = re.compile(r"(.+)[-:](\d{1,5}(?:x\d{1,5})+)")


class Name(NamedTuple):
    spelling: str
    """Such as `v5e` or `v5e-16`. An unknown name stays as it is."""
    chips: int | None = None
    """If a machine type or a topology gives their number."""
    topology: tuple[int, ...] = ()
    """The chips along each axis, if the name gives them."""


def read_name(name: str) -> Name:
    text = re.sub(r"[\s_]+", "-", name.strip().lower())
    # jax calls a v5p so, but a bare `v5` could as well mean v5e.
    text = re.sub(r"^tpu-v5(?=$|[-:]\d)", "v5p", text)
    text = re.sub(r"^(tpu-?)?v?(?=\d)", "v", text)
    text = re.sub(r"^v([456])-?lite(-?pod(?!slice))?", lambda lite: _LITE[lite[1]], text)
    text = re.sub(r"-(podslice|slice|device)(?=$|[-:])", "", text)
    sides: tuple[int, ...] = ()
    if shaped := _TOPOLOGY.fullmatch(text):
        text, sides = shaped[1], tuple(map(int, shaped[2].split("x")))
    chips = math.prod(sides) if sides else None
    if (machine := _MACHINE.fullmatch(text)) and machine[1] in MACHINE_FAMILIES:
        # A machine type names one host, and a topology the slice that such hosts make up.
        text, chips = MACHINE_FAMILIES[machine[1]], int(machine[2]) if chips is None else chips
    return Name(text, chips, sides)


def is_usual(family: str, sides: tuple[int, ...]) -> bool:
    """Whether the slice's plain name means this topology. Raises if Google Cloud has no such one."""
    usual = topology_of(family, math.prod(sides))
    if sorted(sides) == sorted(usual):
        return True
    if len(sides) == torus_axes(family) == 3 and wraps(family, sides, min(sides)):
        return False
    raise UsageError(f"{family} has no topology {in_words(sides)}. That many chips are wired as {in_words(usual)}.")


def in_words(sides: tuple[int, ...]) -> str:
    return "x".join(map(str, sides))
