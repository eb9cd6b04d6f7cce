import jax
import jax.numpy as jnp
import pytest
from jax.experimental.compute_on import compute_on
from jax.extend.core import Primitive
from jax.interpreters import mlir

import tpulint

MATRIX = jax.ShapeDtypeStruct((8, 8), jnp.float32)


def lint(function):
    report = tpulint.lint(function, MATRIX, select=["TPU401"])
    assert not report.incomplete
    return report.findings


def radius(a):
    return jnp.abs(jnp.linalg.eigvals(a)).max()


def test_one_error_for_a_line_that_runs_many_times():
    (finding,) = lint(lambda a: radius(a) + radius(a + 1))
    assert (finding.severity, finding.line, finding.occurrences) == ("error", radius.__code__.co_firstlineno + 1, 2)
    assert "eigh" in finding.help


def test_the_cheaper_branch_must_compile_too():
    assert lint(lambda a: jax.lax.cond(a[0, 0] > 0, radius, lambda a: jnp.tile(a, (512, 512)).cumsum(0).max(), a))


def test_code_that_a_tpu_never_gets_is_quiet():
    assert lint(lambda a: (radius(a), a)[1]) == ()
    assert lint(lambda a: jax.lax.platform_dependent(a, cpu=radius, default=jnp.sum)) == ()
    # Older versions of jax take only the first argument.
    options = {"out_memory_spaces": jax.memory.Space.Device} if jax.__version_info__ >= (0, 11) else {}
    assert lint(compute_on(compute_type="device_host", **options)(jax.jit(radius))) == ()


@pytest.mark.parametrize(("platform", "errors"), [("cpu", 1), ("tpu", 0), (None, 0)])
def test_a_custom_primitive_needs_a_lowering_for_tpu(platform, errors):
    double = Primitive("double")
    double.def_abstract_eval(lambda x: x)
    mlir.register_lowering(double, mlir.lower_fun(lambda x: 2 * x, multiple_results=False), platform=platform)
    assert len(lint(lambda a: double.bind(a))) == errors


def test_it_agrees_with_the_compiler_on_a_sample_of_the_sweep(checkout, monkeypatch):
    monkeypatch.syspath_prepend(checkout / "benchmarks/compiler")
    from score_refusals import ROWS, is_reported

    # The others are type errors, which no platform takes.
    refused = {
        row["case"]: row for row in ROWS if any(word in row["result"] for word in ("UNIMPL", "INVALID", "TPU", "tpu"))
    }
    near = {row["case"]: row for row in ROWS if row["result"] == "compiles" and row["case"] in refused}
    callbacks = [row for row in ROWS if row["case"] in ("debug.print", "pure_callback") and row["dtype"] == "float32"]
    assert len(refused) > 25
    assert [row for row in refused.values() if is_reported(row) is False] == []
    assert [row for row in (*near.values(), *callbacks) if is_reported(row)] == []


def test_a_run_reports_it_though_it_puts_off_lowering(project):
    project.script("jax.jit(lambda x: jnp.linalg.eigvals(x))(x)")
    assert project.observe("train.py").alarms == [("TPU401", 5)]
