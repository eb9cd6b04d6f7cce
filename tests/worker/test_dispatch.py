"""Pins the private parts of jax that `tpulint run` relies on. `tests/run` checks that they behave."""

import inspect

import jax
import numpy as np
from jax._src import pjit

from tpulint.worker.observe import dispatch


def test_the_replaced_functions_have_the_expected_parameters():
    assert len(inspect.signature(pjit._run_python_pjit).parameters) == 5
    names = inspect.signature(pjit._pjit_call_impl_python).parameters
    assert {"jaxpr", "in_shardings", "out_shardings", "donated_invars", "ctx_mesh"} <= set(names)


def test_an_assembled_array_can_be_weak_and_uncommitted():
    aval, device = jax.typeof(1.0), jax.sharding.make_single_device_sharding(jax.devices()[0])
    array = dispatch.assemble(aval, device, np.zeros((), "float32"), committed=False)
    assert (type(array), array.weak_type, array.committed) == (dispatch.ARRAY_TYPE, True, False)
