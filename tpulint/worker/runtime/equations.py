"""Walks a jaxpr together with the jaxprs nested in it."""

from collections.abc import Collection, Iterator
from typing import Any

from tpulint.worker.compat.names import jaxprs_in_params


def all_equations(jaxpr: Any, skipped: Collection[str] = ()) -> Iterator[Any]:
    """Each equation, then those of its bodies. The bodies of the `skipped` primitives are left out."""
    for equation in jaxpr.eqns:
        yield equation
        if equation.primitive.name not in skipped:
            for body in jaxprs_in_params(equation.params):
                yield from all_equations(body, skipped)
