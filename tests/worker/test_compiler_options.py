import jax
import pytest
from jax.experimental import pallas as pl

import tpulint

OPTIONS = {"xla_tpu_scoped_vmem_limit_kib": 65536}
pytestmark = pytest.mark.jaxes


def test_they_raise_a_kernels_limit(bf16):
    def double(x):
        return pl.pallas_call(lambda x, out: out.__setitem__(..., x[...] * 2), out_shape=bf16(*x.shape))(x)

    def codes(**options):
        return [finding.code for finding in tpulint.lint(jax.jit(double, **options), bf16(4096, 2048)).findings]

    assert ("TPU802" in codes(), "TPU802" in codes(compiler_options=OPTIONS)) == (True, False)


def test_a_script_and_its_targets_may_have_them(project):
    project.model(
        f"""
        step = jax.jit(lambda x: x @ x, compiler_options={OPTIONS})
        x = jax.jit(jnp.tanh, compiler_options={OPTIONS})(jnp.ones((128, 128)))
        step(x)

        def tpulint_targets():
            return {{"outermost": (step, (x,)), "nested": (jax.jit(lambda x: step(x)), (x,))}}
        """
    )
    (observed,), declared = project.observe("model.py").targets.values(), project.check("model.py").targets
    assert observed["matmul_flops"] == declared["outermost"]["matmul_flops"] == 2 * 128**3
    try:
        jax.make_jaxpr(jax.jit(abs, compiler_options=OPTIONS))(1.0)
    except ValueError:
        assert "compiler_options" in declared["nested"]["reason"]
    else:
        assert declared["nested"]["status"] == "traced"
