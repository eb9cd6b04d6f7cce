"""Time the walks that Flax NNX and Equinox make over a model on each call, against the Python calls in them.

usage: python benchmarks/host.py
"""

import os
import statistics
import sys
import time

import equinox as eqx
import jax
from flax import nnx

from tpulint.cost.timing.host import PYTHON_CALL_SECONDS
from tpulint.worker.observe.tree_walks import CallCounter

FOLDERS = tuple(os.path.dirname(module.__file__) + os.sep for module in (nnx, eqx))


def walks(layers):
    """The functions ignore their model, so all their time is the host's."""
    model = nnx.Sequential(*(nnx.Linear(8, 8, rngs=nnx.Rngs(0)) for _ in range(layers)))
    stack = [eqx.nn.Linear(8, 8, key=jax.random.key(0)) for _ in range(layers)]
    yield "nnx.jit", nnx.jit(lambda model: None), model
    yield "jax.jit of an NNX module", jax.jit(lambda model: None), model
    yield "nnx.split and merge", lambda model: nnx.merge(*nnx.split(model)), model
    yield "eqx.filter_jit", eqx.filter_jit(lambda model: None), stack


def measured(function, model):
    times = []
    for _ in range(30):
        start = time.thread_time()
        function(model)
        times.append(time.thread_time() - start)
    counter = CallCounter(FOLDERS, 10**9)
    sys.setprofile(counter)
    function(model)
    sys.setprofile(None)
    return min(times), counter.calls.total()


if __name__ == "__main__":
    rates = []
    for layers in (50, 400):
        for name, function, model in walks(layers):
            seconds, calls = measured(function, model)
            rates.append(seconds / calls)
            print(f"{name}, {layers} layers: {seconds * 1e3:.2f} ms, {calls:,} calls, {rates[-1] * 1e6:.2f} µs each")
    print(f"median {statistics.median(rates) * 1e6:.2f} µs; the model takes {PYTHON_CALL_SECONDS * 1e6:.2f}")
