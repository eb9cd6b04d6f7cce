"""Runs the examples on the rule pages. A comment such as `# warning: TPU101` marks each finding to expect."""

import re
import shlex

import jax
import pytest

from tpulint.rules import all_rules, page_of, rule_codes

SECTIONS = ["What it finds", "Why it costs", "Bad", "Good", "Threshold", "When to ignore it"]


def test_every_page_belongs_to_a_rule_and_has_the_sections(checkout):
    assert sorted(page.stem for page in (checkout / "rules").iterdir()) == [rule.code for rule in all_rules()]
    assert rule_codes() == tuple(rule.code for rule in all_rules())
    for rule in all_rules():
        assert page_of(rule).startswith(f"# {rule.code}: {rule.name}\n")
        assert re.findall(r"(?m)^## (.*)", page_of(rule)) == SECTIONS


@pytest.mark.parametrize("section", ["Bad", "Good"])
@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.code)
def test_example(rule, section, project, request):
    code = re.search(rf"(?s)## {section}\n.*?```python\n(.*?)```", page_of(rule))[1]
    marks = enumerate((re.search(r"# (note|warning|error): (TPU.*)", line) for line in code.split("\n")), 1)
    expected = [(each, mark[1], number) for number, mark in marks if mark for each in mark[2].split(", ")]
    assert (rule.code in [code for code, _, _ in expected]) == (section == "Bad")
    if rule.code == "TPU207" and jax.config.values.get("jax_use_simplified_jaxpr_constants", True):
        expected = []
    project.write("model.py", code)
    command = re.match(r"# tpulint (.*)", code)
    words = shlex.split(command[1] if command else "model.py")
    if "--compile" in words:
        request.getfixturevalue("libtpu")
    result = project.observe(*words[1:]) if words[0] == "run" else project.check(*words)
    found = [(f["code"], f["severity"], f["line"]) for f in result.findings()]
    shows_notes = "# note: " in page_of(rule)
    assert {f for f in found if f[1] != "note" or (shows_notes and f[0] == rule.code)} == set(expected)
    assert result.status == any(severity != "note" for _, severity, _ in expected)
    assert expected or [target["status"] for target in result.targets.values()] == ["traced"]
