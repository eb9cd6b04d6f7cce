"""TPU801, TPU802 and TPU803, held to what the TPU compiler did with the same kernels."""

import json
import runpy
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl

from tpulint import lint

MIB = 2**20


@pytest.fixture(scope="module")
def cases(checkout):
    return SimpleNamespace(**runpy.run_path(str(checkout / "benchmarks/compiler/pallas_cases.py")))


@pytest.fixture(scope="module")
def replayed(checkout, cases):
    """Each of the compiler's records, with tpulint's report. Other chips repeat v5e's cases, so they are sampled."""
    lines = (checkout / "benchmarks/compiler/recorded/pallas.jsonl").read_text().splitlines()
    records = {(record["case"], record["chip"]): record for record in map(json.loads, lines)}
    return [
        (records[name, chip], lint(function, *arguments, tpu=chip, select=["TPU8"], ignore=["TPU805"]))
        for group in (cases.block_shapes, cases.buffers, cases.layouts, cases.values)
        for name, chip, function, arguments in group()
        if chip == "v5e" or name.startswith(("1024 rows", "1032 rows", "2056 rows", "7680 rows", "8192 words"))
    ]


def verdicts(report):
    return [(finding.code, finding.severity) for finding in report.findings if finding.code != "TPU803"]


def test_the_verdict_is_the_compilers(replayed):
    for record, report in replayed:
        expected = {"compiled": [], "refused": [("TPU801", "error")]}.get(record["outcome"], [("TPU802", "error")])
        if record["group"] == "values" and expected and record["case"] != "matmul (2048, 128, 1024)":
            expected = [("TPU802", "warning")]
        if not expected and "steps of" in record["case"]:
            # XLA kept these operands in VMEM, as it does only while they are small.
            expected = [("TPU802", "warning")]
        assert (report.targets[0].unpriced, verdicts(report)) == ((), expected), record
    assert {record["outcome"] for record, _ in replayed} == {"compiled", "refused", "vmem", "smem"}


def test_the_buffers_and_the_limit_are_the_compilers(replayed):
    full = [pair for pair in replayed if pair[0]["group"] == "buffers" and "limit_bytes" in pair[0]]
    full = [(record, report) for record, report in full if "between" not in record["case"]]
    assert len(full) > 20
    for record, report in full:
        (cost,) = (finding.cost for finding in report.findings if finding.code == "TPU802")
        assert cost["buffer_bytes"] == pytest.approx(record["needed_bytes"], abs=MIB / 100), record
        assert cost["limit_bytes"] == pytest.approx(record["limit_bytes"], abs=MIB / 10), record


def test_the_padded_copies_are_the_compilers(replayed):
    layouts = [(record, report) for record, report in replayed if record["case"].startswith(("pages", "narrow rows"))]
    assert len(layouts) == 13
    for record, report in layouts:
        (target,) = report.targets
        results = 0 if "in place" in record["case"] else target.argument_bytes
        temporaries = target.peak_bytes - target.argument_bytes - results
        assert temporaries == pytest.approx(record["temporary_bytes"], abs=MIB), record
        warned = [finding.code for finding in report.findings if finding.severity == "warning"]
        assert warned == ["TPU803"] * (record["temporary_bytes"] > 0), record


@pytest.mark.parametrize(
    ("shape", "block", "advised"),
    [((1024, 2048), (4, 500), (8, 512)), ((100, 100), (50, 50), (56, 100)), ((12288,), (384,), (512,))],
)
def test_the_advised_block_is_taken(cases, shape, block, advised):
    def findings(block):
        function, arguments = cases.blocked(shape, block, interpret=True)
        return lint(function, *arguments, select=["TPU801"]).findings

    assert f"use {advised}" in findings(block)[0].help
    assert findings(advised) == ()


@pytest.mark.parametrize(("dtype", "least"), [("bool", 128), ("int8", 512), ("bfloat16", 256)])
def test_the_least_vector_block_that_is_named_is_the_one_that_is_advised(cases, dtype, least):
    function, arguments = cases.blocked((4096,), (64,), dtype, interpret=True)
    (finding,) = lint(function, *arguments, select=["TPU801"]).findings
    assert (f"a power of two from {least}," in finding.message, finding.help) == (True, f"use ({least},)")


def test_one_line_is_one_finding_even_in_a_branch_that_is_not_taken(cases):
    refused, (x,) = cases.blocked((1024, 1024), (4, 512))
    large, _ = cases.blocked((1024, 1024), (512, 1024), limit=MIB)

    def model(x):
        return jax.lax.cond(x[0, 0] > 0, lambda x: x @ x @ x @ x @ x @ x, lambda x: refused(refused(large(x))), x)

    found = lint(model, x, select=["TPU8"], tpu="v4").findings
    assert sorted((finding.code, finding.occurrences) for finding in found) == [("TPU801", 2), ("TPU802", 1)]
    assert all("input 0" in finding.related[0].message for finding in found)


def test_libtpus_flag_sets_the_default_limit(cases, monkeypatch):
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--xla_enable_async_all_gather=true --xla_tpu_scoped_vmem_limit_kib=32768")
    fits, too_large = (lint(function, x, select=["TPU8"]) for function, (x,) in map(cases.rows, (2048, 2056)))
    assert (verdicts(fits), verdicts(too_large)) == ([], [("TPU802", "error")])


def test_a_kernel_for_a_gpu_is_neither_judged_nor_priced():
    triton = pytest.importorskip("jax.experimental.pallas.triton", reason="jax 0.12.2 dropped this backend")

    def kernel(x, out):
        out[...] = x[...]

    x, block = jax.ShapeDtypeStruct((64, 64), jnp.float32), pl.BlockSpec((4, 16), lambda i, j: (i, j))
    options = {"grid": (16, 4), "in_specs": [block], "out_specs": block}
    report = lint(pl.pallas_call(kernel, x, compiler_params=triton.CompilerParams(), **options), x)
    assert (report.findings, report.targets[0].unpriced) == ((), ("pallas_call",))


def test_padding_is_a_warning_by_its_size_and_its_share(cases, bf16):
    function, (x,) = cases.blocked((2**17, 16), (1024, 16))

    def severities(function, *arguments, **thresholds):
        return [f.severity for f in lint(function, *arguments, select=["TPU803"], thresholds=thresholds).findings]

    assert severities(function, x) == ["warning"]
    assert severities(function, x, **{"kernel-padding-mib": 128}) == ["note"]
    assert severities(function, x, **{"kernel-padding-mib": 1024}) == []
    assert severities(lambda x, w: (function(x), w @ w), x, bf16(16384, 16384)) == ["note"]


@pytest.mark.parametrize(("queries", "expected"), [(8, ["warning"]), (512, [])])
def test_heads_of_64_are_reported_when_decoding_only(bf16, queries, expected):
    def kernel(q, k, v, out):
        scores = jnp.dot(q[...], k[...].T, preferred_element_type=jnp.float32)
        mixed = jnp.dot(jax.nn.softmax(scores).astype(v.dtype), v[...], preferred_element_type=jnp.float32)
        out[...] = mixed.astype(out.dtype)

    operands = bf16(1024, queries, 64), bf16(1024, 512, 64), bf16(1024, 512, 64)
    specs = [pl.BlockSpec((None, *x.shape[1:]), lambda i: (i, 0, 0)) for x in operands]
    call = pl.pallas_call(kernel, operands[0], grid=(1024,), in_specs=specs, out_specs=specs[0])
    assert [finding.severity for finding in lint(call, *operands, select=["TPU8"]).findings] == expected
