"""What each release promised still holds. A release's folder has its interface, and files that it wrote or read.

`thresholds.jsonl` has the severities that the release gave its `examples` on either side of each threshold, and
`baselines.jsonl` the baseline that it wrote for each example.
"""

import json
import re
import runpy
import shutil
import tomllib
from pathlib import Path

import jax
import pytest

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/interface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
each_example = pytest.mark.parametrize(
    "example", [file for release in RELEASES for file in sorted(release.glob("examples/*.py"))], ids=lambda f: f.stem
)


def rows(release, name):
    return [json.loads(line) for line in (release / name).read_text().splitlines()]


@pytest.fixture
def promised(release):
    return json.loads((release / "interface.json").read_text())


@pytest.fixture
def stored(release, project):
    shutil.copytree(release, project.root, dirs_exist_ok=True)
    return project


@each_release
def test_flags_and_rules(promised, project, capsys):
    for command, flags in promised["flags"].items():
        with pytest.raises(SystemExit):
            project.run(command, "--help")
        assert set(flags) <= set(re.findall(r"[\w-]+", capsys.readouterr().out)), command
    assert set(promised["rules"].items()) <= {tuple(line.split()[:2]) for line in project.run("rule").out.splitlines()}


@each_release
@pytest.mark.parametrize("command", ["check", "profile"])
def test_json_fields(command, promised, stored):
    report = stored.run(command, "--isolated", "--output-format", "json", "model.py").report
    offered = {"report": [report], "target": report["targets"], "finding": report.get("findings")}
    for part, fields in promised[command].items():
        assert set(fields) <= set(offered[part][0])
    for finding in report.get("findings", ()):
        assert set(promised["cost"].get(finding["code"], ())) <= set(finding["cost"])


@each_release
def test_the_stored_settings_chip_file_and_baseline(stored):
    result = stored.check("model.py")
    assert (result.status, result.findings()) == (0, [])
    assert result.report["in_baseline"]


@each_release
def test_a_program_written_against_the_api(release):
    assert runpy.run_path(str(release / "program.py"))["report"].fails("warning")


@each_release
def test_every_threshold_has_recorded_cases(release):
    settings = tomllib.loads((release / "pyproject.toml").read_text())["tool"]["tpulint"]
    assert {next(iter(row["thresholds"])) for row in rows(release, "thresholds.jsonl")} == set(settings["thresholds"])


@each_example
def test_thresholds_and_the_baseline_have_their_released_effect(example, project):
    release, code = example.parents[1], example.stem
    if code == "TPU207" and jax.config.values.get("jax_use_simplified_jaxpr_constants", True):
        pytest.skip("this jax embeds no constants")
    (baseline,) = (row["baseline"] for row in rows(release, "baselines.jsonl") if row["example"] == code)
    project.write("baseline.json", json.dumps(baseline))
    accepted = project.example(example.read_text(), "--baseline", "baseline.json", "--output-format", "json")
    assert (accepted.findings(), accepted.report["in_baseline"] > 0) == ([], True)
    for row in rows(release, "thresholds.jsonl"):
        if row["example"] == code:
            found = (severities(project, example, each) for each in within_drift(row["thresholds"]))
            assert row["severities"] in found, row


def severities(project, example, thresholds):
    table = "".join(f"{key} = {value}\n" for key, value in thresholds.items())
    project.write("pyproject.toml", f"[tool.tpulint.thresholds]\n{table}")
    found = project.example(example.read_text(), "--output-format", "json").findings(example.stem)
    return sorted(finding["severity"] for finding in found)


def within_drift(thresholds):
    """A threshold on time keeps its meaning, but the estimate that it is set against has moved from peak rates."""
    yield thresholds
    key, value = next(iter(thresholds.items()))
    if key.endswith("-microseconds"):
        yield thresholds | {key: value * 1.5}
    elif key in ("step-share", "dtype-share", "pass-share"):
        yield from (thresholds | {key: min(1, value + change)} for change in (-0.15, 0.15, 0.25))
