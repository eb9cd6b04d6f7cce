"""The results here have the benchmark suite's layout, and every number in them is made up."""

import csv
import io
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpulint.commands import calibrate as fitting
from tpulint.cost.probes import estimated_seconds
from tpulint.hardware.calibration.results import Result
from tpulint.hardware.calibration.selection import select
from tpulint.hardware.chip_file import chip_from, find_chip

GIB = 2**30


def result(name, key, rate, *, chip="TPU v5 lite", platform="tpu", device_ms=1.0, devices=4, **params):
    device = {"platform": platform, "device_count": devices} | ({"chip_version": chip} if chip else {})
    return {
        "metadata": {"benchmark_name": name, "params": {"dtype": "bfloat16"} | params, "device_info": device},
        "metrics": {"avg_ms": 1.1, "throughput": 0.0, "xprof_avg_ms": device_ms, key: rate},
        "raw_times_ms": [1.1],
    }


def gemm(rate=180, size=8192, **rest):
    return result("GeneralizedGemmBenchmark", "tflops_per_sec", rate, m=size, k=size, n=size, **rest)


def hbm(rate=700, size=2**28, **rest):
    return result("HBMBandwidthBenchmark", "bandwidth_gb_s", rate, size=size, op_type="copy", **rest)


def transfer(name, rate, size=256, **rest):
    return result(f"{name}Benchmark", "bandwidth_gb_s", rate, data_size_mib=size, **rest)


def collective(name="AllGather", rate=80, mesh_shape="2x2", size=8192, **rest):
    return result(f"{name}Benchmark", "bandwidth_gb_s", rate, mesh_shape=mesh_shape, matrix_dim=size, **rest)


def attention(rate=60):
    return result("AttentionBenchmark", "tflops_per_sec", rate, seq_len=8192, num_q_heads=56, head_dim=128)


def table(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def summary(results):
    parts = ((each["metadata"], each["metrics"]) for each in results)
    return table([m["params"] | rest | m["device_info"] | {"benchmark": m["benchmark_name"]} for m, rest in parts])


@pytest.fixture
def calibrate(project):
    def run(*results, options=()):
        project.write("detailed.json", json.dumps(results))
        return project.run("calibrate", "detailed.json", *options)

    return run


def rates(file="chip.json"):
    """Those that were measured."""
    chip = find_chip(file)
    return {name: getattr(chip, name) for name, source in chip.other_sources if source.startswith("measured")}


EVERY_KIND = (
    gemm(148, size=4096, in_dtype="bfloat16"),
    gemm(150, in_dtype="bfloat16"),
    gemm(300, in_dtype="int8"),
    hbm(),
    hbm(None),
    transfer("HostToDevice", 12),
    transfer("DeviceToHost", 14),
    transfer("DeviceToDevice", 30, src_device_index=0, dst_device_index=1),
    attention(),
)
EVERY_RATE = pytest.approx(
    {"bf16_flops": 150e12, "int8_flops": 300e12, "hbm_rate": 700e9, "host_rate": 12 * GIB, "ici_rate": 30e9}, rel=0.03
)


def test_each_benchmark_sets_its_rate(calibrate):
    out = calibrate(*EVERY_KIND).out
    assert rates() == EVERY_RATE
    assert "attention benchmark reports 60 TFLOP/s" in out
    assert "prices nothing" in find_chip("chip.json").caveat


def test_a_summary_gives_the_same_rates_and_counts_once_beside_its_details(project):
    project.write("run/a/summary.csv", summary(EVERY_KIND))
    alone = project.run("calibrate", "run", "-o", "-")
    project.write("run/a/detailed.json", json.dumps(EVERY_KIND))
    project.write("run/notes.csv", "not,results")
    both = project.run("calibrate", "run", "run/a/summary.csv", "-o", "-")
    assert (both.out, both.err) == (alone.out, alone.err)
    assert "fitted with 1 other result" in both.out
    assert rates(project.write("piped.json", both.out)) == EVERY_RATE


def resaved(delimiter=",", spell=str, heading=str):
    header, *rows = csv.reader(io.StringIO(summary(EVERY_KIND).decode()))
    text = io.StringIO()
    numbers = [[spell(float(cell)) if cell.replace(".", "").isdigit() else cell for cell in row] for row in rows]
    csv.writer(text, delimiter=delimiter).writerows([map(heading, header), *numbers])
    return text.getvalue()


RESAVED = {
    "semicolons": resaved(";"),
    "decimal commas": resaved(";", lambda n: str(n).replace(".", ",")),
    "decimal commas between commas": resaved(",", lambda n: f"{n:.5E}".replace(".", ",")),
    "thousands": resaved(",", lambda n: f"{n:,.10g}"),
    "thousands with points": resaved(";", lambda n: f"{n:,.10g}".translate(str.maketrans(",.", ".,"))),
    "thousands with spaces": resaved(";", lambda n: f"{n:,.10g}".translate(str.maketrans(",.", "\u202f,"))),
    "unicode text": resaved("\t").encode("utf-16"),
    "byte order mark": resaved().encode("utf-8-sig"),
    "old line ends": resaved().replace("\r\n", "\r"),
    "headings in words": resaved(heading=lambda name: f" {name.replace('_', ' ').title()} "),
    "titles and empty rows": f"sep=;\nOur v5e, March;;\n;;\n{resaved(';')};;;\n \n",
    "last empty cells left out": "".join(line.rstrip(",") + "\n" for line in resaved().splitlines()),
    "spaces": resaved().replace(",", ", ").replace("TPU v5", "TPU\xa0v5"),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_summary_that_a_spreadsheet_saved_gives_the_same_rates(project, form):
    project.write("run/Summary.CSV", RESAVED[form])
    assert project.run("calibrate", "run").status == 0
    assert rates() == EVERY_RATE


def test_an_fp8_run_leaves_the_bf16_rate_as_published(calibrate):
    out = " ".join(calibrate(gemm(2000, chip="TPU7x")).out.split())
    assert (find_chip("chip.json").name, rates()) == ("v7x", {"fp8_flops": pytest.approx(2000e12, rel=0.05)})
    assert "bf16 TFLOP/s 1155 1155 published" in out
    assert "the rest stay as published" in out


def test_attention_prices_only_when_asked(calibrate):
    assert "reports 60 TFLOP/s" in calibrate(attention()).err
    assert "needs a usable result" in calibrate(hbm(), options=["--use-attention"]).err
    assert "well above" in calibrate(attention(9000), options=["--use-attention"]).err
    calibrate(attention(), options=["--use-attention"])
    assert rates() == {"bf16_flops": 60e12}


def test_host_timing_is_told(calibrate):
    assert "dispatch" not in calibrate(hbm()).out
    assert "includes dispatch" in calibrate(hbm(device_ms=None)).out


BENCHMARKS = """
    from jax.sharding import Mesh, PartitionSpec as P

    def over_all(collective):
        return jax.shard_map(collective, mesh=Mesh(jax.devices(), ("i",)), in_specs=P(), out_specs=P(), check_vma=False)

    def tpulint_targets():
        shard, square = (jax.ShapeDtypeStruct(shape, "bfloat16") for shape in ((8192, 8, 128), (8192, 8192)))
        return {
            "gather": (over_all(lambda x: jax.lax.all_gather(x, "i", tiled=True)), (shard,)),
            "gemm": (over_all(jnp.matmul), (square, square)),
            "copy": (over_all(jnp.copy), (jax.ShapeDtypeStruct((2**28,), "bfloat16"),)),
        }
"""


def test_the_benchmarks_own_programs_get_their_measured_times(project, calibrate):
    gather = collective(rate=7 * 2**24 / 1.48e6, mesh_shape="2x4", devices=8)
    calibrate(gather, gemm(150, in_dtype="bfloat16", devices=8), hbm(600, devices=8))
    project.model(BENCHMARKS)
    targets = project.check("model.py", "--tpu", "chip.json").targets
    measured = {"gather": 1.48e-3, "gemm": 2 * 8192**3 / 150e12, "copy": 2**30 / 600e9}
    assert {name: target["seconds"] for name, target in targets.items()} == pytest.approx(measured, rel=0.01)
    assert targets["gather"]["slice"] == "v5e-8"
    # Each of the 8 devices does the whole matmul, and the peak stays the chip's.
    assert targets["gemm"]["mfu"] == pytest.approx(150 / 197 / 8, rel=0.01)


@pytest.mark.parametrize(
    ("results", "slice_name"),
    [
        ([hbm()], None),
        ([collective(), collective(mesh_shape="4x4", devices=16)], "v5e-16"),
        ([collective(rate=90, mesh_shape="4x2", chip="TPU7x", devices=8, sharding_strategy="4x1")], "v7x-8"),
        ([collective(chip="TPU v5")], "v5p-8"),
        ([collective(mesh_shape="3", devices=3)], None),
    ],
)
def test_a_collective_brings_its_slice(calibrate, results, slice_name):
    calibrate(*results)
    assert find_chip("chip.json").slice == slice_name


def test_results_on_both_sides_of_their_estimates_change_nothing(calibrate):
    out = calibrate(hbm(500), hbm(800, size=2**29)).out
    assert (rates(), "hbm_rate stays as published" in out) == ({}, True)


KINDS = st.sampled_from(["AllGather", "AllReduce", "ReduceScatter"])
RESULTS = st.one_of(
    st.builds(gemm, st.floats(60, 200), st.sampled_from([2048, 8192]), in_dtype=st.sampled_from(["bfloat16", "int8"])),
    st.builds(hbm, st.floats(300, 820), st.sampled_from([2**25, 2**29])),
    st.builds(collective, KINDS, st.floats(10, 150), st.just(None), st.just(2**14), devices=st.sampled_from([4, 256])),
)


@settings(max_examples=15)
@given(st.lists(RESULTS, min_size=1, max_size=5))
def test_no_estimate_moves_away_from_its_result(entries):
    parts = ((each["metadata"], each["metrics"]) for each in entries)
    results = [Result.of("", m["benchmark_name"], m["params"] | rest | m["device_info"]) for m, rest in parts]
    selection = select(results, None, use_attention=False)
    table = fitting.calibrate(selection).table()
    for _, measurement, before in (each for rivals in selection.candidates.values() for each in rivals):
        after = chip_from({"version": 1, **table, "base": before.slice or before.name})
        old, new = (abs(estimated_seconds(measurement, chip) - measurement.probe.seconds) for chip in (before, after))
        assert new <= old


@pytest.mark.parametrize(
    ("unusable", "reason"),
    [
        (hbm(None), "null or missing"),
        *((hbm(rate), "is no rate") for rate in (float("nan"), float("inf"), -1, 0, "fast", True, [])),
        (hbm(1640), "well above the peak of one v5e device"),
        (hbm(0.7), "far below"),
        (hbm(size=2**20), "measures latency"),
        (hbm(size=None), "not a size"),
        (hbm(size=2**24, device_ms=None), "measures dispatch"),
        (gemm(size=1024), "too small"),
        (gemm(in_dtype="float32"), "its inputs are float32"),
        (transfer("HostToDevice", 2, size=1), "measures latency"),
        (collective(size=16), "measures latency"),
        (collective(sharding_strategy="1x1"), "uses no link"),
        (collective("AllToAll"), "rates no one link"),
        (result("[red]\x1b[2J", "rate", 1), r"[red]\x1b[2J: tpulint takes no figure"),
    ],
)
def test_an_unusable_result_is_left_out_with_its_reason(calibrate, unusable, reason):
    alone = calibrate(unusable)
    assert (alone.status, reason in alone.err, os.path.exists("chip.json")) == (2, True, False)
    assert reason in calibrate(unusable, gemm(150, in_dtype="bfloat16")).out
    assert rates() == {"bf16_flops": pytest.approx(150e12, rel=0.01)}


@pytest.mark.parametrize(
    ("results", "options", "cause"),
    [
        ([hbm(), hbm(platform="cpu", chip="cpu")], ["--tpu", "v5e"], "on 'cpu', not on a TPU"),
        ([hbm(), hbm(chip="TPU v6 lite")], [], "different chips: v5e in detailed.json, v6e in"),
        ([hbm(), hbm(chip="TPU v99")], ["--tpu", "v5e"], "different chips"),
        ([hbm()], ["--tpu", "v6e"], "from a v5e, but --tpu names v6e"),
        ([hbm(chip="TPU v99")], [], "unknown chip, 'TPU v99'. Name the base chip with --tpu"),
        ([hbm(chip=None)], [], "does not say which chip"),
    ],
)
def test_results_must_be_from_one_tpu(calibrate, results, options, cause):
    refused = calibrate(*results, options=options)
    assert (refused.status, cause in refused.err) == (2, True)


@pytest.mark.parametrize("chip", [None, "TPU v99"])
def test_the_user_names_the_base_of_an_unknown_chip(calibrate, chip):
    assert "base chip is from --tpu" in calibrate(hbm(chip=chip), options=["--tpu", "trillium"]).out
    assert find_chip("chip.json").name == "v6e"


@pytest.mark.parametrize(("chip", "named"), [("TPU v5 lite", "v5e-8"), ("v5litepod-8", "v5e")])
def test_a_slice_that_is_named_is_kept(calibrate, chip, named):
    assert calibrate(hbm(chip=chip), options=["--tpu", named]).status == 0
    assert (find_chip("chip.json").slice, rates()) == ("v5e-8", {"hbm_rate": 700e9})


MATMUL = {"m": 8192, "k": 8192, "n": 8192}
GROUP = {"rank": 4, "replica_group_type": "parallel", "transferred_data (GB)": 0.4}


@pytest.mark.parametrize(
    ("name", "dimensions", "metrics", "expected"),
    [
        ("single_host_naive_matmul", MATMUL, {"tflops_per_sec_p50": 900}, {"bf16_flops": 900e12}),
        (
            "gemm_simple",
            MATMUL,
            {"tflops_per_sec_pre_device_p50": 300, "tflops_per_sec_p50": 2400},
            {"fp8_flops": 300e12},
        ),
        (
            "gemm_multiple_run",
            MATMUL | {"dtype": "bfloat16"},
            {"tflops_per_sec_pre_device_p50": 900},
            {"bf16_flops": 900e12},
        ),
        ("single_device_hbm_copy", {"num_elements": 2**28, "dtype": 2}, {"bw_gbyte_sec_p50": 3e3}, {"hbm_rate": 3e12}),
        ("host_device", {"data_size_mib": 64}, {"H2D_bw (GiB/s)_p50": 20}, {"host_rate": 20 * GIB}),
        ("all_gather", GROUP, {"achieved_bw (GB/s)_p50": 100}, {"ici_rate": 50e9}),
        (
            "ppermute",
            {"matrix_dim": 16384, "dtype": 2, "ici_size": 8},
            {"ici_bandwidth_gbyte_s_p50": 45},
            {"ici_rate": 45e9},
        ),
        (
            "send_recv",
            {"source_id": 0, "target_id": 2, "tensor_size_gbytes": 1},
            {"achieved_bw (GB/s)": 85},
            {"ici_rate": 85e9},
        ),
    ],
)
def test_the_legacy_formats(project, name, dimensions, metrics, expected):
    line = {"metrics": metrics, "dimensions": {key: str(n) for key, n in dimensions.items()} | {"test_name": name}}
    project.write("report/metrics_report.jsonl", json.dumps(line) + "\n")
    project.write(f"table/t_{name}_A1B2C3D4E5.csv", table([dimensions | metrics], "\t"))
    for folder in ("report", "table"):
        assert "Name the base chip" in project.run("calibrate", folder).err
        project.run("calibrate", folder, "--tpu", "v7x", "-o", f"{folder}.json")
        assert rates(f"{folder}.json") == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no result"),
        ("[]", "holds no result"),
        (b"\x89PNG\xff", "not UTF-8"),
        ('[{"metadata": {', "cut short"),
        ("[1]", "entry 1 has no 'metadata'"),
        ('[{"metadata": {"params": {}}, "metrics": {}}]', "no 'benchmark_name'"),
        ('{"version": 1, "base": "v5e"}', "it is a chip file"),
        ('{"metrics": {}, "dimensions": {"test_name": "psum"}}\n{"metr', "line 2 is not a whole"),
        ("import jax\n", "'benchmark' column"),
        ("benchmark,m\nx", "line 2 has fewer cells"),
        ("benchmark,m\nx,8,192\n", "line 2 has more cells than the header, such as '192'"),
        ("benchmark;m\nx;8.192\n", "line 2 has 8.192, which may be 8.192 or 8192. Save"),
        ('Title\nbenchmark,m\nx,"8,192"\n', "line 3 has 8,192, which may be 8192 or 8.192. Save"),
        ("benchmark,m,M\nx,1,2\n", "line 2 has both '1' and '2' as m"),
        ("m,benchmark\n1,x\nTotal,\n", "line 3, with 'Total', names no benchmark"),
        ("m\tk\n1\t2\n", "names no benchmark"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(project, text, cause):
    project.write("results", text)
    refused = project.run("calibrate", "results")
    assert (refused.status, "cannot use results" in refused.err, cause in refused.err) == (2, True, True)


def test_paths_that_hold_nothing(project):
    assert "No such file" in project.run("calibrate", "gone.json").err
    assert "holds no benchmark results" in project.run("calibrate", ".").err


def test_only_a_chip_file_is_replaced(project, calibrate):
    newer = project.write("newer.json", '{"version": 2, "base": "v5e"}')
    for name in ("detailed.json", "newer.json", "."):
        assert "left alone" in calibrate(hbm(), options=["-o", name]).err
    assert (json.loads(newer.read_text())["version"], sorted(os.listdir())) == (2, ["detailed.json", "newer.json"])
    assert "cannot write" in calibrate(hbm(), options=["-o", "newer.json/chip.json"]).err
    assert "Wrote chip.json" in calibrate(hbm()).out
    assert "Replaced chip.json" in calibrate(hbm(600)).out
    assert rates() == {"hbm_rate": 600e9}


def test_a_failed_write_keeps_the_old_file(calibrate, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    calibrate(hbm())
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in calibrate(hbm(600)).err
    assert (rates(), sorted(os.listdir())) == ({"hbm_rate": 700e9}, ["chip.json", "detailed.json"])
