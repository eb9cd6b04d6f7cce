"""Reads the size and the mesh axes out of jax's several errors for a dimension that they do not divide."""

import re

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
