"""The server's decisions, on plain data."""

import ast
import json
from pathlib import Path

import pytest

from tpulint.cost.breakdown import Line
from tpulint.diagnostics.findings import Finding, Related, TargetSummary
from tpulint.lsp import suppressing
from tpulint.lsp.documents import Buffer, Document
from tpulint.lsp.moving import moved_findings
from tpulint.lsp.options import Layer, Options, editor_layer, own_part
from tpulint.lsp.outcomes import Outcome, joined
from tpulint.lsp.planning import make_plan
from tpulint.session.results import TargetResult
from tpulint.source.span import Span
from tpulint.source.suppressions import Suppressions, read_directives
from tpulint.source.text import SourceText

OLD = "width = 300\ndef f(x, w):\n    return x @ w\nend = 1\n"
MODEL = "import jax\nstep = jax.jit(lambda x: x @ x)\n"


def moved(new, code="TPU101"):
    related = (Related(Span("/m.py", 1, 9, 1, 12), "set here"),)
    finding = Finding(code, "", "warning", "pads", "", Span("/m.py", 3, 12, 3, 17), related=related)
    found = moved_findings([finding], {"/m.py": SourceText(OLD)}, lambda _: SourceText(new))
    return [(each.span[1:5], each.message, [place.line for place, _ in each.related]) for each in found]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("def", "\n\ndef", [((5, 12, 5, 17), "pads", [1])]),
        ("    return", "    if x:\n        return", [((4, 16, 4, 21), "pads", [1])]),
        ("@ w", "@ w  # why", [((3, 12, 3, 17), "pads", [1])]),
        ("x @ w", "(x @", [((3, 5, 3, 16), "pads (found before this line was edited)", [1])]),
        ("width = 300\n", "", [((2, 12, 2, 17), "pads", [])]),
        ("    return x @ w\n", "", []),
    ],
)
def test_a_finding_follows_its_line(old, new, expected):
    assert moved(OLD.replace(old, new)) == expected


def test_an_untraced_model_stays_in_sight_when_its_line_is_deleted():
    assert moved("", "TPU001") == [((1, 1, 1, 1), "pads", [])]


def inserted(text, insertion):
    lines = text.split("\n")
    line, column = lines[insertion.line - 1], insertion.column - 1
    lines[insertion.line - 1] = line[:column] + insertion.text + line[column:]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y = x @ w\r\n", "y = x @ w  # tpulint: ignore[TPU101]\r\n"),
        ("y = x @ w  # noqa", "y = x @ w  # noqa  # tpulint: ignore[TPU101]"),
        ("y = x @ \\\n w\n", "y = x @ \\\n w  # tpulint: ignore[TPU101]\n"),
        ('y = x @ f("""\n""")\n', 'y = x @ f("""\n""")  # tpulint: ignore[TPU101]\n'),
        ("y = f(\n 'é')  # tpulint: ignore[TPU3] why\n", "y = f(\n 'é')  # tpulint: ignore[TPU3, TPU101] why\n"),
    ],
)
def test_a_suppression_silences_the_line_and_changes_no_code(text, expected):
    assert inserted(text, suppressing.for_line(text, 1, "TPU101")) == expected
    assert Suppressions(read_directives(expected)).silences("TPU101", 1)
    assert ast.dump(ast.parse(expected)) == ast.dump(ast.parse(text))


@pytest.mark.parametrize("head", ["", "#!/usr/bin/env python\n", "#!/bin/python\n# coding: latin-1\n", "%%time\n"])
def test_a_suppression_for_the_file_goes_below_what_must_come_first(head):
    assert (
        inserted(f"{head}x\n", suppressing.for_file(f"{head}x\n", "TPU1")) == f"{head}# tpulint: ignore-file[TPU1]\nx\n"
    )


def opened(path, text=None):
    return Document(path.as_uri(), path, (Buffer(path.as_uri(), 1, path.read_text() if text is None else text),))


def test_a_buffer_is_read_as_it_would_be_saved():
    latin = "# coding: latin-1\nx = 'é'\n"
    assert opened(Path("/m.py"), latin).source.text == latin
    assert opened(Path("/m.ipynb"), "%time x = 1").source.cells == ((1, 1),)
    stored = json.dumps({"cells": [{"cell_type": "raw", "source": ""}, {"cell_type": "code", "source": "x"}]})
    assert opened(Path("/m.ipynb"), stored).source.cells == ((1, 2),)


@pytest.mark.parametrize(
    "given",
    [{"no-trace": True}, {"noTrace": True}, {"settings": {"no_trace": True}}, {"tpulint": {"no-trace": True}}],
)
def test_the_editor_can_forbid_running_code(given, tmp_path):
    allowing = Layer({"no-trace": False})
    assert Options(allowing, at_start=editor_layer(given), changed=allowing).why_not_run(tmp_path / "m.py") == (
        "the editor has set no-trace"
    )


@pytest.mark.parametrize("given", [{"notrace": True}, {"no-trace": "yes"}, {"trusted": ["."]}, {"trusted": "/"}, "off"])
def test_a_mistake_in_the_editors_settings_runs_nothing(given, tmp_path):
    assert "the editor's settings" in Options(Layer(), at_start=editor_layer(given)).why_not_run(tmp_path / "m.py")


@pytest.mark.parametrize("given", [None, [], {}, {"python": None, "tpu": "v6e", "maxMemory": 4}])
def test_other_settings_let_it_run(given, tmp_path):
    assert Options(Layer(), at_start=editor_layer(given)).why_not_run(tmp_path / "m.py") is None


def test_other_servers_settings_are_left_alone():
    sent = [None, {"python": {}}, {"python": {}, "noTrace": True}, {"tpulint": {"tpu": "v4"}, "trusted": []}]
    assert list(map(own_part, sent)) == [None, None, {"noTrace": True}, {"tpu": "v4", "trusted": []}]


def test_only_trusted_folders_run(project, monkeypatch):
    mine, theirs = project.write("work/m.py", MODEL), project.write("work-not/m.py", MODEL)
    (link := mine.with_name("link.py")).symlink_to(theirs)
    flags = Layer(trusted=(str(mine.parent),))
    options = Options(flags, at_start=editor_layer({"trusted": [str(project.root)]}))
    monkeypatch.chdir(mine.parent)
    assert [options.why_not_run(path) is None for path in (mine, theirs, link)] == [True, False, False]
    # Its `.venv` would be a candidate for the trusted file too.
    monkeypatch.chdir(theirs.parent)
    assert options.why_not_run(mine) == f"{theirs.parent} is not in a trusted folder"
    assert Options(Layer(), folders=(mine.parent,)).why_not_run(theirs) == "it is outside the editor's workspace"


def test_guesses_and_failures_give_way_to_a_target_that_runs_their_lines(project):
    layers, model = project.write("layers.py", MODEL), project.write("model.py", MODEL)
    plan = make_plan([opened(layers), opened(model)], Options(Layer()))

    def outcome(wanted, origin, lines, findings=()):
        calls = [TargetSummary(name, "", "traced", None, origin, "v5e", guessed=("x",)) for name in lines]
        lines = {name: {Line(str(layers), number)} for name, number in lines.items()}
        return Outcome(wanted, plan.inputs, TargetResult(calls, list(findings)), lines=lines)

    def shown(*outcomes):
        return {each.target: each.severity for each in joined(outcomes, is_settled=True).findings}

    codes = {"run": "TPU101", "other": "TPU101", "failed": "TPU001"}
    found = [Finding(code, "", "warning", "", "", Span("layers.py"), name, cause=name) for name, code in codes.items()]
    first, second = plan.wanted.values()
    discovered = outcome(first, "discovered", {"run": 1, "other": 2}, found)
    assert shown(discovered) == dict.fromkeys(codes, "warning")
    assert shown(discovered, outcome(second, "declared", {"net": 1})) == {"other": "warning", "failed": "note"}


def test_what_is_linted_for_the_open_files(project):
    targets = "[[tool.tpulint.targets]]\ncommand = 'train.py'\n"
    project.write("pyproject.toml", f"[tool.tpulint]\nexclude = ['old']\n{targets}")
    project.write("other/pyproject.toml", "[tool.tpulint]\nno-trace = true\n")
    project.write("nested/setup.py", "")
    names = ["model.py", "old/model.py", "lib/site-packages/model.py", "other/model.py", "nested/a/model.py"]
    project.write("train.py", MODEL)
    documents = [opened(project.write(name, MODEL)) for name in names]
    documents += [opened(project.write("util.py", "x = 1\n")), opened(project.root / "new.py", MODEL)]
    plan = make_plan(documents, Options(Layer(), folders=(project.root,)))

    def short(path):
        return Path(path).relative_to(project.root).as_posix()

    assert {short(each.target.path): (each.target.named, short(each.folder)) for each in plan.wanted.values()} == {
        "model.py": (True, "."),
        "train.py": (True, "."),
        "other/model.py": (True, "other"),
        "nested/a/model.py": (True, "nested"),
        "util.py": (False, "."),
    }
    untraced = {short(path): why for path, why in plan.untraced.items()}
    assert untraced == {"other/model.py": "the settings say no-trace", "new.py": "it is not saved"}
