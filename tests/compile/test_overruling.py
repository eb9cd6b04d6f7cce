"""What the compiler's answer does to the findings, with no libtpu: each answer is put in a real trace."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl

from tpulint import lint
from tpulint.protocol.compiling import Abandoned, Executable, Outcome, Rejection
from tpulint.worker.tracing import tracer

# Written for this test in the compiler's form. It has no copy and no padding.
PLAIN_HLO = """HloModule jit_f

ENTRY %main (x: f32[8,128]) -> f32[8,128] {
  ROOT %x = f32[8,128]{1,0:T(8,128)} parameter(0)
}
"""
COMPILED = Executable(PLAIN_HLO, 4096, 4096, 0, 0, 8192)


@pytest.fixture
def findings(monkeypatch):
    def answered(answer, function, *shapes):
        arguments = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        with monkeypatch.context() as patch:
            real, outcome = tracer.trace_here, answer and Outcome(answer, "0.0.53.3")
            patch.setattr(
                tracer, "trace_here", lambda *given, **named: replace(real(*given, **named), compiled=outcome)
            )
            report = lint(function, *arguments)
        return [(each.code, each.severity, each.basis) for each in report.findings if each.severity != "note"]

    return answered


def doubling(rows):
    def kernel(source, out):
        out[...] = 2 * source[...]

    block = pl.BlockSpec((rows, 2048), lambda i: (i, 0))
    return lambda x: pl.pallas_call(kernel, x, grid=(len(x) // rows,), in_specs=[block], out_specs=block)(x)


def shuffle(x, w):
    return (x @ w).reshape(512, 32, 32, 32).transpose(0, 3, 2, 1).reshape(x.shape) @ w


def test_the_recorded_out_of_memory_is_an_error_where_the_estimate_fits(findings, checkout):
    rows = map(json.loads, (checkout / "benchmarks/compiler/recorded/remedies.jsonl").read_text().splitlines())
    (refusal,) = (Rejection(row["bad"]["refused"]) for row in rows if row["code"] == "TPU501")
    assert findings(refusal, jnp.tanh, (8, 128)) == [("TPU501", "error", "compiler")]


@pytest.mark.parametrize(
    ("text", "function", "shape", "code"),
    [
        ("MLIR translation rule for primitive 'eig' not found for platform tpu", jnp.linalg.eig, (8, 8), "TPU401"),
        ("The Pallas TPU lowering currently requires that the last two dimensions", doubling(3), (6, 2048), "TPU801"),
        ("RESOURCE_EXHAUSTED: ran out of memory in space vmem, pallas", doubling(576), (1152, 2048), "TPU802"),
    ],
)
def test_a_foreseen_refusal_is_confirmed_once_or_dropped(text, function, shape, code, findings):
    assert findings(None, function, shape) == [(code, "error", "estimate")]
    assert findings(Rejection(text), function, shape) == [(code, "error", "compiler")]
    assert findings(COMPILED, function, shape) == []


@pytest.mark.parametrize(
    ("text", "code"),
    [("UNIMPLEMENTED: no such op", "TPU401"), ("RESOURCE_EXHAUSTED: ran out of memory in space vmem", "TPU501")],
)
def test_a_refusal_that_was_not_foreseen_is_added(text, code, findings):
    assert findings(Rejection(text), jnp.tanh, (8, 128)) == [(code, "error", "compiler")]


def test_a_copy_that_the_compiler_does_not_make_goes_with_the_wait_for_it(findings):
    shapes = (16384, 1024), (1024, 1024)
    assert findings(None, shuffle, *shapes) == [("TPU302", "warning", "estimate")]
    assert findings(COMPILED, shuffle, *shapes) == []


def test_no_answer_keeps_the_estimates_and_says_so(findings):
    found = findings(Abandoned("it crashed", "try again"), jnp.linalg.eig, (8, 8))
    assert [code for code, _, _ in found] == ["TPU401", "TPU004"]
