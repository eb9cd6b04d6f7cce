from collections.abc import Iterator

from tpulint.diagnostics.problem import Problem
from tpulint.rules.base import Rule, Run
from tpulint.rules.recompiles.causes import recompiles_in
from tpulint.rules.recompiles.recompiling import recompile_problem

_ADVICE = {
    "dtype": "give {} the dtype that it will have later, before the first call",
    "weak type": "start {} with an explicit dtype, as in jnp.asarray(0.0, jnp.float32)",
    "placement": "put {} where it will be later before the first call, with jax.device_put",
    "structure": "pass the same tree on every call: start with zeros in place of None, and preallocate what grows",
}


def check_run(run: Run) -> Iterator[Problem]:
    for recompiles in recompiles_in(run):
        kind, name = recompiles.kind, recompiles.each[0].changes[0].name
        if kind in _ADVICE:
            cause = f"the tree of arguments changes at {name}" if kind == "structure" else f"{name} changes its {kind}"
            yield recompile_problem(recompiles, cause, _ADVICE[kind].format(name), may_be_meant=False)
        elif kind == "key":
            yield recompile_problem(
                recompiles,
                "its arguments look the same, but jit's cache missed",
                "look for a change of mesh or of jax.config, or a cleared cache; try JAX_EXPLAIN_CACHE_MISSES=1",
            )


RULE = Rule(
    "TPU205",
    "unstable-argument",
    "An argument changes its dtype, weak type, structure or placement",
    check_run=check_run,
)
