"""Makes arrays of the batch that `--data` states."""

from typing import Any

import jax

from tpulint.protocol.notation import DTYPES, ArraySpec
from tpulint.worker.observe.standins.graph import Symbol
from tpulint.worker.observe.standins.ledger import LEDGER
from tpulint.worker.observe.standins.sources import zeros
from tpulint.worker.observe.standins.tensor import Fields


def declared_batch(spec: Any, leading: tuple[int, ...] | None = None) -> Any:
    """With `leading`, those axes take the place of the first."""
    if isinstance(spec, ArraySpec):
        shape = spec.shape if leading is None else (*leading, *spec.shape[1:])
        return zeros(shape, DTYPES[spec.dtype])
    if isinstance(spec, dict):
        return Fields({key: declared_batch(part, leading) for key, part in spec.items()})
    return tuple(declared_batch(part, leading) for part in spec)


def arrays_of(spec: Any) -> list[ArraySpec]:
    """In the order in which the user wrote them."""
    if isinstance(spec, ArraySpec):
        return [spec]
    return [each for part in (spec.values() if isinstance(spec, dict) else spec) for each in arrays_of(part)]


def _is_in_dict(arguments: Any, spec: dict[str, Any]) -> bool:
    """Whether the script has itself put the stand-ins under those keys."""
    paths = (path for path, leaf in jax.tree_util.tree_leaves_with_path(arguments) if isinstance(leaf, Symbol))
    return {getattr(path[-1], "key", None) for path in paths} == spec.keys()


def with_declared(arguments: Any) -> Any:
    """With the arrays of `--data`, in order, in the place of the stand-ins."""
    leaves, tree = jax.tree.flatten(arguments)
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Symbol)]
    spec = LEDGER.data.batch
    by_key = isinstance(spec, dict) and len(spec) == len(places) and _is_in_dict(arguments, spec)
    parts = map(
        declared_batch,
        [spec] if len(places) == 1 and not by_key else arrays_of(dict(sorted(spec.items())) if by_key else spec),
    )
    for place, part in zip(places, parts, strict=True):
        leaves[place] = part
    return jax.tree.unflatten(tree, leaves)
