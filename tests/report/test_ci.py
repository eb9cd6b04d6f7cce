"""The CI formats, baselines, and the settings that a team tunes."""

import json
import re

import jsonschema
import pytest

from tpulint.report import sarif
from tpulint.rules import all_rules

MODEL = "HIDDEN = 1030\nw = jnp.zeros((4096, HIDDEN), 'bfloat16')\ndef mlp(x):\n    return x @ w @ w.T\n"
TARGET = "[[tool.tpulint.targets]]\nfile = '{file}'\ncall = 'mlp(bf16[{rows}, 4096])'\n"


def set_up(project, settings="", model=MODEL, rows=4096, file="model.py"):
    project.model(model, file)
    project.write("pyproject.toml", f"[tool.tpulint]\n{settings}\n" + TARGET.format(file=file, rows=rows))


def test_the_formats_place_a_finding_in_the_repository_and_keep_text_as_text(project, monkeypatch):
    set_up(project, file="net/<b> a|b.py")
    (project.root / ".git").mkdir()
    monkeypatch.chdir(project.root / "net")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.root / "summary.md"))
    (run,) = project.run("--output-format", "sarif").report["runs"]
    (result,), (rule,) = run["results"], run["tool"]["driver"]["rules"]
    place, origin = result["locations"][0]["physicalLocation"], result["relatedLocations"][0]["physicalLocation"]
    assert (result["ruleId"], result["level"], rule["id"]) == ("TPU101", "warning", "TPU101")
    assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    assert place["artifactLocation"]["uri"] == "net/%3Cb%3E%20a%7Cb.py"
    assert (place["region"]["startLine"], origin["region"]["startLine"]) == (6, 3)
    assert "See also [line 3](1)" in result["message"]["text"]
    (issue,) = project.run("--output-format", "gitlab").report
    assert (issue["location"], issue["severity"]) == ({"path": "net/<b> a|b.py", "lines": {"begin": 6}}, "major")
    assert issue["fingerprint"] == result["partialFingerprints"]["tpulint/v1"]
    project.run("--output-format", "github")
    row = (project.root / "summary.md").read_text().strip().splitlines()[-1]
    assert (row.count("|"), "<b>" in row, "TPU101" in row) == (5, False, True)


def test_a_baseline_survives_moved_lines_and_lets_worse_findings_through(project):
    set_up(project)
    assert project.run("--write-baseline").status == 0
    set_up(project, "baseline = 'tpulint-baseline.json'", "\n\n" + MODEL)
    known = project.check()
    assert (known.status, known.findings(), known.report["in_baseline"]) == (0, [], 1)
    set_up(project, "baseline = 'tpulint-baseline.json'", rows=16384)
    assert project.check().findings()[0]["message"].endswith("worse than in the baseline")
    set_up(project, "baseline = 'tpulint-baseline.json'", MODEL.replace("1030", "1040"))
    assert project.check().alarms == [("TPU101", 6)]
    set_up(project, model=MODEL.replace("1030", "1024"))
    project.run("--write-baseline")
    assert json.loads((project.root / "tpulint-baseline.json").read_text())["findings"] == []


def test_a_baseline_of_version_1_is_read_and_keeps_what_was_not_looked_for(project):
    set_up(project)
    entry = {"code": "TPU101", "path": "model.py", "function": "mlp", "subject": "1030", "severity": "warning"}
    stored = {"version": 1, "findings": [entry | {"cost": 5e9}]}
    path = project.write("old.json", json.dumps(stored))
    assert project.run("--baseline", "old.json").status == 0
    project.write("other.py", "x = 1\n")
    for narrower in (["other.py", "--ignore", "TPU001"], ["--no-trace"], ["--select", "TPU3"]):
        project.run(*narrower, "--write-baseline", "old.json")
        assert stored.items() <= json.loads(path.read_text()).items()


@pytest.mark.parametrize("path", [".", "model.py"])
def test_a_path_after_write_baseline_is_linted(path, project):
    set_up(project)
    assert project.run("--write-baseline", path).status == 0
    assert project.check("--baseline", "tpulint-baseline.json").report["in_baseline"] == 1
    assert "model.py is source code" in project.run("run", "--write-baseline", "model.py").err


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 2}', '{"version": 1, "findings": [{"code": 1}]}'])
def test_a_corrupt_baseline_is_an_error_and_is_never_written_over(text, project):
    set_up(project)
    path = project.write("base.json", text)
    for option in ("--baseline", "--write-baseline"):
        result = project.run(option, "base.json")
        assert (result.status, "base.json" in result.err, path.read_text()) == (2, True, text)


def test_severity_per_file_ignores_and_statistics(project):
    set_up(project, "severity = { TPU1 = 'note', misaligned-matmul = 'error' }")
    assert [finding["severity"] for finding in project.check().findings()] == ["error"]
    assert re.match(r" +1  TPU101  misaligned-matmul\n", project.run("--statistics").out)
    set_up(project, "per-file-ignores = { 'mod*.py' = ['TPU1'] }")
    assert project.check().findings() == []


def test_a_target_has_its_own_chip_unless_the_command_line_names_one(project):
    set_up(project, TARGET.format(file="model.py", rows=512) + "tpu = 'v6e'\n")
    assert [target["chip"] for target in project.check().report["targets"]] == ["v6e", "v5e"]
    assert [target["chip"] for target in project.check("--tpu", "v4").report["targets"]] == ["v4", "v4"]


def test_sarif_is_valid_with_notebooks_related_places_failures_and_nothing_at_all(project, checkout):
    schema = json.loads((checkout / "tests/report/schemas/sarif-2.1.0-rtm.5.json").read_text())
    validator = jsonschema.Draft4Validator(schema, format_checker=jsonschema.FormatChecker())
    set_up(project, file="a b/é.py")
    sweep = "import jax\nfor scale in range(100):\n    jax.jit(lambda x: x * scale)(1.0)\n"
    project.write("sweep.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": sweep}]}))
    project.write("broken.py", "x = (")
    project.write("empty.py", "")
    full = project.run("--output-format", "sarif", ".", "absent.py").report
    empty = project.run("--output-format", "sarif", "--no-trace", "empty.py").report
    assert {"TPU002", "TPU101", "TPU203"} <= {result["ruleId"] for result in full["runs"][0]["results"]}
    assert [list(validator.iter_errors(log)) for log in (full, empty)] == [[], []]
    full["runs"][0]["results"][0]["level"] = "notice"
    assert not validator.is_valid(full)


def test_sarif_has_no_dead_link_and_no_placeholder():
    pages = [sarif._rule(rule.code)["help"]["markdown"] for rule in all_rules()]
    assert [link for page in pages for link in re.findall(r"\]\(([^)\s]+\.md[^)]*)\)", page)] == []
    assert any("(tpulint's docs/severity.md)" in page for page in pages)
    assert sarif._message("Block_{0} [a](b)") == {"text": r"Block_{{0}} [a\](b)"}
