"""Gathers what tells of a missing batch at the call that takes it, and decides the batch's own axes."""

import re
from collections import Counter
from pathlib import Path as File
from typing import Any

import jax

from tpulint.worker.compat.names import jaxprs_in_params
from tpulint.worker.observe.standins import named_sizes
from tpulint.worker.observe.standins.graph import Node, scopes_here
from tpulint.worker.observe.standins.named_sizes import Named
from tpulint.worker.observe.standins.options import Dummy, Evidence, Option
from tpulint.worker.observe.standins.pipeline import Path
from tpulint.worker.observe.standins.replay import rows_taken
from tpulint.worker.observe.standins.sources import UNKNOWN, Source
from tpulint.worker.runtime.frames import is_user_file, module_files

_PLUS_ONE = re.compile(r"""(?i)(\w*(len|length|size|ctx|context)|\bT)['"\]]*\s*\+\s*1\b""")
_OF_ONE_DEVICE = re.compile(r"device|micro|local")


def leading_axes(batch: Node, source: Source) -> tuple[int, ...]:
    rows = rows_taken(batch)
    return source.leading if rows is None else rows


def gather(source: Source, batches: list[Node], dummies: list[Dummy], earlier: dict[Path, Option]) -> Evidence:
    """`batches` are those of this source that the call takes: several, if the script stacks them itself."""
    near = named_sizes.in_scopes(batches[0].scopes, is_near=True)
    sizes = [*source.pipeline.sizes, *near, *named_sizes.in_scopes(scopes_here(), is_near=False)]
    _decide_leading(source, batches, sizes)
    lengths = {each.value for each in sizes if each.role == "sequence" and each.value > 1}
    return Evidence(source.pipeline, sizes, dummies, earlier, _is_windowed(source.leading, batches, lengths))


def _decide_leading(source: Source, batches: list[Node], sizes: list[Named]) -> None:
    pipeline, batch = source.pipeline, batches[0]
    source.stacked = max(Counter(each.place for each in batches).values())
    if rows_taken(batch) is not None:
        source.leading, source.leading_source = leading_axes(batch, source), "the script's indexing"
    elif pipeline.leading or source.stacked > 1:
        source.leading, source.leading_source = pipeline.leading, pipeline.batched_by or "the script's stacking"
    elif texts := next((each for each in batch.args if isinstance(each, list)), None):
        source.leading, source.leading_source = (len(texts),), f"the list at {batch.where}"
    elif named := named_sizes.best(sizes, "batch"):
        size, is_guess = named[0]
        rivals = {each.value for each, _ in named if each.rank == size.rank}
        source.leading, source.leading_source = (size.value,), str(size)
        is_partial = jax.device_count() > 1 and bool(_OF_ONE_DEVICE.search(size.name))
        source.is_leading_guess = is_guess or len(rivals) > 1 or is_partial
    else:
        # Any number that the devices divide serves to find the rest, for the line that the user is asked to fill in.
        source.leading, source.leading_source = (8 * jax.device_count(),), UNKNOWN


def _is_windowed(leading: tuple[int, ...], batches: list[Node], lengths: set[int]) -> bool:
    """Whether the elements are single tokens, which the loader or the script cuts into sequences."""
    if not leading:
        return False
    is_sliced = batches[0].op == "item" and isinstance(batches[0].args[0], slice)
    if len(batches) > 1 or len(leading) > 1:
        return is_sliced or any(size - length in (0, 1) for size in leading for length in lengths)
    return is_sliced and any(leading[0] > length + 1 and leading[0] % length in (0, 1) for length in lengths)


def adds_one_to_length() -> bool:
    """Whether the script anywhere says `seq_len + 1`, or the like."""
    files = {*filter(is_user_file, module_files()), *(scope.place.path for scope in scopes_here())}
    texts = (File(file).read_text(encoding="utf-8", errors="replace") for file in files if file.endswith(".py"))
    return any(named_sizes.role_of(match[1]) == "sequence" for text in texts for match in _PLUS_ONE.finditer(text))


def multiplies_with(jaxpr: Any, size: int) -> bool:
    return any(
        (each.primitive.name == "dot_general" and size in each.outvars[0].aval.shape)
        or any(multiplies_with(inner, size) for inner in jaxprs_in_params(each.params))
        for each in jaxpr.eqns
    )
