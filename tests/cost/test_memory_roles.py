"""The peak's bytes by role, on steps whose arguments have no telling names."""

import jax
import jax.numpy as jnp
import optax
import pytest
from jax import lax

from tpulint.cost.timeline import Timeline
from tpulint.hardware.chip_file import find_chip
from tpulint.worker.tracing.calls import trace_call
from tpulint.worker.tracing.frameworks import Call

STACK, BATCH = jax.ShapeDtypeStruct((8, 4096, 4096), "float32"), jax.ShapeDtypeStruct((512, 4096), "float32")
STACK_BYTES, BATCH_BYTES = 4 * STACK.size, 4 * BATCH.size


def roles(function, *arguments, train=False):
    traced = trace_call(Call(lambda: function, arguments), train=train, build=lambda make: make(), devices=1)
    timeline = Timeline(traced.program, find_chip("v5e"))
    found = timeline.memory_by_role()
    assert list(found) == ["weights", "optimizer", "gradients", "activations"]
    assert sum(found.values()) == timeline.memory.peak_bytes
    return found


def loss(a, z):
    return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), z, a)[0].sum()


@pytest.mark.parametrize(("donated", "copies"), [((0, 1), 1), ((), 2)])
def test_adam_keeps_two_moments_of_each_weight(donated, copies):
    adam = optax.adam(1e-3)

    def step(a, c, z):
        updates, c = adam.update(jax.grad(loss)(a, z), c)
        return optax.apply_updates(a, updates), c

    found = roles(jax.jit(step, donate_argnums=donated), STACK, jax.eval_shape(adam.init, STACK), BATCH)
    assert found["weights"] == pytest.approx(copies * STACK_BYTES, rel=0.15)
    assert found["optimizer"] == pytest.approx(2 * copies * STACK_BYTES, rel=0.001)
    assert found["gradients"] <= 1.15 * STACK_BYTES
    assert BATCH_BYTES <= found["activations"] < STACK_BYTES / 2


def test_returned_gradients_are_gradients():
    found = roles(jax.grad(loss), STACK, BATCH)
    assert (found["gradients"], found["optimizer"]) == (pytest.approx(STACK_BYTES, rel=0.15), 0)


def test_inference_has_weights_and_activations_alone():
    found = roles(loss, STACK, BATCH)
    assert (found["weights"], found["optimizer"], found["gradients"]) == (pytest.approx(STACK_BYTES, rel=0.15), 0, 0)
