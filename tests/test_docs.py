import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import jax
import pytest

import tpulint
from tpulint.session.settings import Settings

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```(?:{language})\n(.*?)```", page.read_text())


def test_the_picture_shows_real_output(project, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    texts = ElementTree.parse("docs/report.svg").iter("{http://www.w3.org/2000/svg}text")
    shown = "".join(text.text or "" for text in texts)
    real = "$ tpulint fixtures/linen_encoder.py" + project.run("fixtures/linen_encoder.py").out
    assert "".join(shown.split()) == "".join(real.split()), "run: python docs/picture.py"


@pytest.mark.parametrize(("schema", "mark"), [("github-workflows", "runs-on:"), ("gitlab-ci", "codequality:")])
def test_the_ci_recipes_fit_their_schemas(schema, mark, tmp_path):
    for number, recipe in enumerate(block for block in blocks(CHECKOUT / "docs/ci.md", "yaml") if mark in block):
        (tmp_path / f"{number}.yml").write_text(recipe)
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", schema, *tmp_path.glob("*.yml")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_generated_tables_are_current():
    for page, text in runpy.run_path(str(CHECKOUT / "docs/generate.py"))["pages"]():
        assert page.read_text() == text, "run: python docs/generate.py"


def test_the_example_rule_works_as_it_is_written(monkeypatch, bf16):
    (code,) = blocks(CHECKOUT / "docs/architecture.md", "python")
    exec(code, names := {})
    monkeypatch.setattr("tpulint.session.analysis.all_rules", lambda: [names["RULE"]])
    report = tpulint.lint(lambda x, w: jax.lax.erf(x @ w), bf16(8192, 128), bf16(128, 8192), tpu="v4")
    assert [(finding.code, finding.severity) for finding in report.findings] == [("TPU399", "warning")]


def test_the_settings_are_valid():
    tables = [tomllib.loads(block)["tool"]["tpulint"] for page in PAGES for block in blocks(page, "toml")]
    assert tables
    assert all(Settings().updated(table, CHECKOUT, str) != Settings() for table in tables)


def test_links_lead_to_a_file_and_a_heading():
    def anchors(path):
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    links = [
        (page.parent / name if name else page, anchor)
        for page in [*PAGES, *CHECKOUT.glob("rules/*.md")]
        for name, anchor in re.findall(r"\]\(([\w./-]+\.(?:md|svg)|(?=#))(?:#([\w-]+))?\)", page.read_text())
    ]
    assert links
    assert [
        (path, anchor) for path, anchor in links if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []
