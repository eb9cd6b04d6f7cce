"""A primitive is known by its one entry in the table."""

import jax
import jax.numpy as jnp
import pytest
from jax.extend.core import Primitive as JaxPrimitive

from tpulint import lint
from tpulint.ir import primitives
from tpulint.ir.primitives import PRIMITIVES, Primitive

own = JaxPrimitive("own_activation")
own.def_abstract_eval(lambda x: x)


def layer(x, w):
    return own.bind(x @ w)


def test_one_entry_prices_fuses_and_splits_a_new_primitive(bf16, monkeypatch):
    def target(function):
        return lint(function, bf16(8192, 128), bf16(128, 4096), tpu="v5e-4", select=["TPU1"]).targets[0]

    unknown = target(layer)
    assert (unknown.unpriced, any("own_activation" in each for each in unknown.assumed)) == (("own_activation",), True)
    monkeypatch.setitem(PRIMITIVES, "own_activation", Primitive("elementwise", slots=150))
    known, sine = target(layer), target(lambda x, w: jnp.sin(x @ w))
    assert (known.unpriced, known.assumed) == ((), sine.assumed)
    assert (known.seconds, known.traffic_bytes, known.peak_bytes) == (sine.seconds, sine.traffic_bytes, sine.peak_bytes)
    assert known.seconds > 2 * target(jnp.matmul).seconds


def test_no_primitive_has_two_entries():
    assert sum(len(names.split()) for names in primitives._ENTRIES) == len(PRIMITIVES)


@pytest.mark.parametrize("chip", ["v5e", "v5e-4"])
def test_an_empty_array_may_be_reshaped_to_any_shape(chip, bf16):
    def function(x, w, empty):
        return x @ w, jax.lax.reshape(empty, (0, 7))

    report = lint(function, bf16(1024, 300), bf16(300, 1024), bf16(300, 0), tpu=chip, select=["TPU101"])
    assert [finding.cost["size"] for finding in report.findings] == [300]
