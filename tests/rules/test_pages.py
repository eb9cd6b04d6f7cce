"""Runs the examples on the rule pages. A comment such as `# warning: TPU101` marks each finding to expect."""

import json
import math
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from tpulint.rules import all_rules, find_rule, page_of, rule_codes
from tpulint.worker.compat.version import jax_version

SECTIONS = ["What it finds", "Why it costs", "Bad", "Good", "Threshold", "When to ignore it"]


def test_every_page_belongs_to_a_rule_and_has_the_sections(checkout):
    assert sorted(page.stem for page in (checkout / "rules").iterdir()) == [rule.code for rule in all_rules()]
    assert rule_codes() == tuple(rule.code for rule in all_rules())
    for rule in all_rules():
        assert page_of(rule).startswith(f"# {rule.code}: {rule.name}\n")
        assert re.findall(r"(?m)^## (.*)", page_of(rule)) == SECTIONS


def examples():
    # The examples of a rule that compares two revisions run with the tests of `diff`.
    for rule in (rule for rule in all_rules() if rule.needs != ("diff",)):
        # The other families read the source, or dispatches, whose own tests run on each jax.
        reads_jaxpr = not rule.code.startswith(("TPU0", "TPU2", "TPU6"))
        yield pytest.param(rule, "Bad", id=f"{rule.code}-Bad", marks=[pytest.mark.jaxes] * reads_jaxpr)
        yield pytest.param(rule, "Good", id=f"{rule.code}-Good")


@pytest.mark.parametrize(("rule", "section"), list(examples()))
def test_example(rule, section, project, request, assert_snapshot):
    code = re.search(rf"(?s)## {section}\n.*?```python\n(.*?)```", page_of(rule))[1]
    if settings := re.search(rf"(?s)## {section}\n(?:(?!\n## ).)*?```toml\n(.*?)```", page_of(rule)):
        project.write("pyproject.toml", settings[1])
    marks = enumerate((re.search(r"# (note|warning|error): (TPU.*)", line) for line in code.split("\n")), 1)
    expected = [(each, mark[1], number) for number, mark in marks if mark for each in mark[2].split(", ")]
    assert (rule.code in [code for code, _, _ in expected]) == (section == "Bad")
    if rule.code == "TPU207" and jax.config.values.get("jax_use_simplified_jaxpr_constants", True):
        expected = []
    if jax_version() < (0, 8, 1):
        # There, `jax.jit` cannot be called with its options alone.
        code = code.replace("@jax.jit(", "@__import__('functools').partial(jax.jit, ")
    if (rule.code, section) == ("TPU302", "Bad") and "gather" in str(jax.make_jaxpr(lambda x: x[:, ::2])(np.eye(4))):
        pytest.skip("this jax makes a gather of a strided slice")
    if "--compile" in code:
        request.getfixturevalue("libtpu")
        result = project.example(code, "--output-format", "json")
    else:
        result = assert_snapshot(lambda *options: project.example(code, *options))
    found = [(f["code"], f["severity"], f["line"]) for f in result.findings()]
    shows_notes = "# note: " in page_of(rule)
    assert {f for f in found if f[1] != "note" or (shows_notes and f[0] == rule.code)} == set(expected)
    assert result.status == any(severity != "note" for _, severity, _ in expected)
    assert (
        expected or rule.needs == ("source",) or [target["status"] for target in result.targets.values()] == ["traced"]
    )


@pytest.mark.parametrize("code", [code for code in rule_codes() if code.startswith("TPU9")])
def test_the_examples_of_numerics_print_what_they_say(code, capsys):
    bad, good = re.findall(r"(?s)```python\n(.*?)```", page_of(find_rule(code)))
    for example in (bad, good):
        exec(example, {"__name__": "__main__"})
    said = [re.search(r"# prints (.*)", example)[1] for example in (bad, good)]
    assert capsys.readouterr().out.splitlines() == said
    assert said[0] != said[1]


REMEDIES = Path(__file__).parents[2] / "benchmarks/compiler/recorded/remedies.jsonl"


@pytest.mark.parametrize("row", [*map(json.loads, REMEDIES.read_text().splitlines())], ids=lambda row: row["code"])
def test_the_estimate_and_the_compiler_agree_that_the_good_example_is_cheaper(row, project):
    code, page = row["code"], page_of(find_rule(row["code"]))
    results = (
        project.example(each, "--output-format", "json") for each in re.findall(r"(?s)```python\n(.*?)```", page)
    )
    bad, good = (result.report["targets"][0] for result in results)
    # The compiler gives a gather or a sort no cycles, and counts a loop's body once.
    theirs = "optimal_seconds" if code in ("TPU305", "TPU307") else "cycles"
    ours, theirs = ("peak_bytes", "peak_bytes") if code.startswith("TPU5") else ("seconds", theirs)
    most = 2 if code == "TPU309" else 0.6  # Its Good example has 64 times the rows.
    assert row["good"][theirs] < most * row["bad"].get(theirs, math.inf)
    assert good[ours] < max(most, 0.85 if code == "TPU308" else 0.75) * bad[ours]  # We charge for drawing rbg bits.
