"""Reads the size and the mesh axes out of jax's several errors for a dimension that they do not divide."""

import contextlib
import functools
import re
from typing import Any

import jax

from tpulint.ir.program import MeshAxis, Split, Uneven

_FORMS = (
    r"axis (?P<axis>\d+) is partitioned (?P<ways>\d+) times, but the dimension size is (?P<size>\d+)",
    r"dimension (?P<axis>\d+) should be divisible by (?P<ways>\d+), but it is equal to (?P<size>\d+)",
    r"axis (?P<axis>\d+) is partitioned (?P<ways>\d+) times, but does not evenly divide the .*?size (?P<size>\d+)",
    r"axis (?P<axis>\d+) \(of size (?P<size>\d+)\) to mesh ax[ei]s (?P<names>.*?) \(of (total )?size (?P<ways>\d+)\)",
)
_SHAPE = re.compile(r"(?:full shape:|[Gg]ot shape:|of shape) ?(?:\w+\[|\()([\d, ]*)")
_SPEC = re.compile(r"(?:P|PartitionSpec)\(((?:[^()]|\([^()]*\))*)\)")


def uneven_in(error: BaseException) -> Uneven | None:
    text = (
        " ".join(str(error).split())
        if isinstance(error, ValueError | TypeError) or "Shard" in type(error).__name__
        else ""
    )
    match = next(filter(None, (re.search(form, text) for form in _FORMS)), None)
    if not match:
        return None
    spec, shape = _SPEC.search(text), _SHAPE.search(text)
    entries = re.findall(r"\([^()]*\)|[^,\s]+", spec[1]) if spec else []
    entry = match.groupdict().get("names") or "".join(entries[int(match["axis"]) :][:1])
    name = " and ".join(re.findall(r"'([^']*)'", entry))
    array = f"[{shape[1].replace(' ', '').rstrip(',')}]" if shape else "an array"
    return Uneven(Split(int(match["size"]), (MeshAxis(name, int(match["ways"])),)), array)


def put_unevenly() -> None:
    """An array that its mesh does not divide keeps its sharding, so that the call which takes it can report that."""
    device_put = jax.device_put

    @functools.wraps(device_put)
    def put(x: Any, device: Any = None, **options: Any) -> Any:
        try:
            return device_put(x, device, **options)
        except Exception as error:
            if uneven_in(error):
                with contextlib.suppress(Exception):
                    return jax.lax.with_sharding_constraint(x, device)
            raise

    jax.device_put = put
