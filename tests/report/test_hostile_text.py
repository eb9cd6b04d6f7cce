"""A file's name, its source and its errors reach every output, and none may act on a terminal or a CI runner."""

import json
import re

import pytest

from tpulint.session.settings import OUTPUT_FORMATS

NASTY = "\x1b]0;x\x07\x9b2J\u202e<img src=x>##[error]a##vso[task.b]"
NAME = f"\n::error::{NASTY}.py"
MODEL = f"""\
def f(x, w):
    return x @ w  # {NASTY}
def g(x):
    raise ValueError({NASTY + chr(13) + "::stop-commands::a" + chr(10) + "::warning::b"!r})
"""


@pytest.mark.parametrize("command", [*(f"--output-format {each}" for each in OUTPUT_FORMATS), "profile", "fix"])
def test_no_escape_and_no_workflow_command_gets_through(project, monkeypatch, command):
    project.write(NAME, MODEL)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    targets = "--target", "f(bf16[4096, 300], bf16[300, 4096])", "--target", "g(f32[8])"
    result = project.run(*command.split(), NAME, f"absent{NAME}", *targets)
    printed = result.out + result.err
    assert "img" in printed
    assert re.findall(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|##(?:vso)?\[", re.sub(r"(?m)^::.*", "", printed)) == []
    commands = re.findall(r"(?m)^\s*::.*", printed)
    assert len(commands) == 2 * command.endswith("github")
    assert all(re.fullmatch(r"::warning title=tpulint [^\x00-\x1f\x7f-\x9f]*", line) for line in commands)
    if command.endswith("github"):
        assert "<" not in (project.root / "summary.md").read_text()
    if command.endswith("json"):
        assert {finding["path"] for finding in json.loads(result.out)["findings"]} == {NAME}
