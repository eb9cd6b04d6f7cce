import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tpulint.cli import main

SCRIPT = str(Path(__file__).with_name("scenarios.py"))
WARNINGS = {
    "ragged": ("TPU202", "x: f32[128,8] → f32[104,8]", 4),
    "ragged_power_of_two": ("TPU202", "x: f32[128,8] → f32[64,8]", 4),
    "ragged_time_major": ("TPU202", "x: f32[8,128] → f32[8,100]", 4),
    "longest": ("TPU202", "x: f32[8,37] → f32[8,61]", 2),
    "nine_buckets": ("TPU202", "x: f32[8,48] → f32[8,16]", 2),
    "grown": ("TPU202", "x: f32[8,1] → f32[8,2]", 2),
    "rank": ("TPU202", "x: f32[8] → f32[8,8]", 2),
    "nnx_ragged": ("TPU202", "x: f32[16,8] → f32[5,8]", 3),
    "mapped": ("TPU202", "x: f32[2,64,8] → f32[2,32,8]", 3),
    "fresh": ("TPU203", "the function:  → ", 2),
    "scan(<lambda>)": ("TPU203", "the function:  → ", 2),
    "fresh_field": ("TPU203", "state.update: <lambda> #", 2),
    "static": ("TPU204", "rate: 0.0 → 0.1", 2),
    "filtered": ("TPU204", "step: 3 → 4", 2),
    "aux_data": ("TPU204", "cache.aux_data: 3 → 5", 2),
    "dtype": ("TPU205", "x: i32[8] → f32[8]", 2),
    "weak": ("TPU205", "x: weak f32[] → strong f32[]", 2),
    "warmed_up": ("TPU205", "x: weak f32[] → strong f32[]", 1),
    "placement": ("TPU205", "x: uncommitted → device 1", 2),
    "structure": ("TPU205", "state: absent → f32[8]", 2),
}
try:
    import flax.nnx  # noqa: F401
except ImportError:
    # A new jax can break it until flax catches up, and the other cases matter most just then.
    del WARNINGS["nnx_ragged"]


@pytest.fixture(
    scope="module", params=[pytest.param([], marks=pytest.mark.jaxes), ["--execute"]], ids=["faked", "executed"]
)
def report(request, tmp_path_factory):
    output = tmp_path_factory.mktemp("run") / "report.json"
    arguments = ["--isolated", "--python", sys.executable, "--output-format", "json", "-o", str(output)]
    assert main(["run", *arguments, *request.param, SCRIPT]) == 1
    return json.loads(output.read_text())


@pytest.fixture(scope="module")
def real_counts():
    counts = json.loads(subprocess.run([sys.executable, SCRIPT], capture_output=True, check=True).stdout)
    # JAX counts a pmap under the name of its own wrapper, or in older versions not at all. It has two shapes.
    return {"mapped": counts.get("_fun", 2), **counts}


def recompiles(report):
    return {f["target"]: f for f in report["findings"] if f["code"].startswith("TPU2") and f["basis"] == "observed"}


def test_counts_equal_those_of_jax(report, real_counts):
    counts = Counter()
    for target in report["targets"]:
        counts[target["name"].split("(")[0].strip()] += target["compiles"]
    assert len(counts) == len(WARNINGS) + 10
    assert counts == {name: real_counts.get(name) for name in counts}
    for name, finding in recompiles(report).items():
        assert finding["cost"]["compiles"] == real_counts[name.split("(")[0]]


def test_each_fault_names_its_change_and_call_and_the_rest_is_quiet(report):
    found = recompiles(report)
    assert {name: (f["code"], f["severity"]) for name, f in found.items()} == {
        name: (code, "warning") for name, (code, _, _) in WARNINGS.items()
    }
    for name, (_, words, call) in WARNINGS.items():
        change = found[name]["cost"]["changes"][0]
        assert "{argument}: {from} → {to}".format(**change).startswith(words), name
        assert change["call"] == call, name


def test_buckets_weigh_compiles_against_the_padding_of_the_real_calls(report):
    plans = {plan["name"]: plan for plan in recompiles(report)["longest"]["cost"]["buckets"]}
    seen = 37 + 61 + 12 + 37 + 90 + 55
    assert (plans["multiples of 16"]["sizes"], plans["multiples of 16"]["compiles"]) == ([16, 48, 64, 96], 4)
    assert plans["multiples of 16"]["padding"] == pytest.approx(1 - seen / (48 + 64 + 16 + 48 + 96 + 64))
    assert plans["powers of two"]["sizes"] == [16, 64, 128]
    assert plans["multiples of 128"]["padding"] == pytest.approx(1 - seen / (6 * 128))


def test_advice_fits_the_cause(report):
    found = recompiles(report)
    assert "dynamic_update_slice" in found["grown"]["help"]
    assert "pad it to 128 rows" in found["ragged"]["help"]
