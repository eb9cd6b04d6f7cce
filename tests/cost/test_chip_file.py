import json
from pathlib import Path

import pytest

import tpulint
from tpulint.hardware.chip_file import find_chip

VERSION_1 = Path(__file__).with_name("chip_file_v1.json")


def chip_text(**keys):
    return json.dumps({"version": 1, "base": "v5e"} | keys)


def test_version_1_still_opens():
    chip = find_chip(VERSION_1)
    assert [chip.flops_rate(dtype) for dtype in ("bf16", "i8", "f8_e4m3fn")] == [100e12, 100e12, 150e12]
    assert (chip.name, chip.hbm_rate, chip.host_rate, chip.ici_rate) == ("v5e", 700e9, 12e9, 40e9)
    assert chip == find_chip(str(VERSION_1))


def test_a_file_written_by_hand_keeps_its_base_for_the_rest(project):
    project.write("wide", chip_text(base="v1", mxu_width=512, hbm_bytes=2**34))
    chip = find_chip("wide")
    assert (chip.mxu_width, chip.holds_weights, chip.hbm_rate, chip.usable_hbm_bytes) == (512, True, 34e9, 2**34)


def test_a_chips_name_wins_over_a_file(project):
    project.write("v6e", chip_text())
    assert (find_chip("v6e").name, find_chip("./v6e").name) == ("v6e", "v5e")


def test_chips_shows_where_each_figure_is_from_and_keeps_text_as_text(project):
    measured = {"value": 7e11, "measured": "[red]:smile:\x1b[2J"}
    project.write("[b]c.json", chip_text(hbm_rate=measured, mxu_width=256, notes=["\x1b[1m"]))
    out = " ".join(project.run("chips", "[b]c.json").out.split())
    assert "chip file [b]c.json" in out
    assert r"HBM GB/s 700 820 measured: [red]:smile:\x1b[2J" in out
    assert "MXU width 256 128 set by hand" in out
    assert "bf16 TFLOP/s 197 197 published: JAX" in out
    assert "\x1b" not in out
    assert "devices" not in out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        (b"\xff\x00\x80", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="nested"),
        ("[]", "`tpulint calibrate` makes one"),
        ('{"base": "v5e"}', 'add "version": 1'),
        ('{"version": 1}', '"base" must name'),
        ('{"version": 1, "version": 1}', "twice"),
        (chip_text(version=2, novelty=1), "Upgrade tpulint"),
        (chip_text(version=True), 'Write "version": 1'),
        (chip_text(base="v99"), "unknown chip 'v99'"),
        (chip_text(hbm_rat=1e9), "Did you mean hbm_rate?"),
        (chip_text(devices=8), "unknown key 'devices'"),
        (chip_text(hbm_rate=700), "700 GB/s is 700e9"),
        (chip_text(hbm_rate="7e11"), '"hbm_rate" must be a number'),
        (chip_text(hbm_rate=None), "not null"),
        (chip_text(hbm_rate=float("nan")), "not NaN"),
        pytest.param(chip_text(hbm_rate=10**400), '"hbm_rate" must be a number', id="huge"),
        (chip_text(hbm_rate={"value": 7e11}), '"measured": "how"'),
        (chip_text(mxu_width=0), "whole number from 1"),
        (chip_text(mxu_width=128.5), "whole number"),
        (chip_text(holds_weights=1), "true or false"),
        (chip_text(notes="x"), "list of strings"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(project, text, cause):
    project.write("chip.json", text)
    result = project.run("chips", "chip.json")
    assert (result.status, "chip file chip.json: " in result.err, cause in result.err) == (2, True, True)


def test_a_missing_file_is_not_taken_for_a_name(project):
    assert "chip file gone.json: cannot read it: No such file" in project.run("--tpu", "gone.json").err


def test_lint_prices_with_the_file_and_says_so(bf16):
    arguments = lambda x: x @ x, bf16(4096, 4096)
    published, slower = tpulint.lint(*arguments), tpulint.lint(*arguments, tpu=VERSION_1)
    assert slower.targets[0].seconds / published.targets[0].seconds == pytest.approx(1.97, rel=0.05)
    assert ("chip file" in repr(published), "chip_file_v1.json" in repr(slower)) == (False, True)


def test_settings_name_a_file_relative_to_themselves_and_the_worker_sees_its_base(project, monkeypatch):
    project.write("chips/ours.json", chip_text(base="v6e"))
    project.write("pyproject.toml", "[tool.tpulint]\ntpu = 'chips/ours.json'")
    project.script("assert jax.devices()[0].device_kind == 'TPU v6 lite'\nstep(x)", "net/train.py")
    monkeypatch.chdir("net")
    (target,) = project.observe("train.py").report["targets"]
    assert (target["status"], target["chip"]) == ("traced", "v6e")
    assert target["chip_file"].endswith("chips/ours.json")
