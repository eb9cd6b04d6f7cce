"""Follows small constant arrays of integers to the kernels that prefetch them, as splash attention does its mask."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from tpulint.ir.primitives import PRIMITIVES
from tpulint.ir.program import Tensor
from tpulint.worker.tracing.pallas_scalars import MOST_POINTS, Value


class Tables:
    """The contents of those of a Program's tensors that are known."""

    def __init__(self) -> None:
        self._known: dict[int, Value] = {}

    def of(self, tensors: Iterable[Tensor]) -> list[Value]:
        return [self._known.get(tensor.id) for tensor in tensors]

    def note(self, tensor: Tensor, value: Any) -> None:
        is_table = tensor.shape and tensor.dtype[0] in "iu" and tensor.size <= MOST_POINTS
        if is_table and value is not None and not isinstance(value, jax.core.Tracer | jax.ShapeDtypeStruct):
            self._known[tensor.id] = np.asarray(value)

    def through(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        kind = PRIMITIVES[name].kind if name in PRIMITIVES else ""
        if kind in ("marker", "reshape") or name in ("broadcast_in_dim", "convert_element_type"):
            self._copy(zip(inputs, outputs))

    def into(self, equation: Any, body: Any, outer: Sequence[Tensor], inner: Sequence[Tensor]) -> None:
        """A loop changes what it carries, so only the inputs before those count."""
        name = equation.primitive.name
        if name == "scan":
            carried = sum(a.aval.shape == b.aval.shape for a, b in zip(body.outvars, equation.outvars))
            whole = [(a, b) for a, b in zip(outer, inner) if a.shape == b.shape]
            self._copy(whole[: len(whole) - carried])
        elif name == "while" and body is equation.params["body_jaxpr"].jaxpr:
            self._copy(zip(outer[equation.params["cond_nconsts"] :], inner[: equation.params["body_nconsts"]]))
        elif name in ("cond", "shard_map"):
            self._copy(zip(reversed(outer), reversed(inner)))

    def _copy(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        for before, after in pairs:
            if (table := self._known.get(before.id)) is not None and before.size == after.size:
                self._known[after.id] = table.reshape(after.shape)
