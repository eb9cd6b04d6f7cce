import json
import re
import runpy
import shlex
import shutil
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
MODEL = """
    import flax.linen as nn
    class Model(nn.Module):
        width: int = 300
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1024)(nn.Dense(self.width)(x))
    class Encoder(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            return Model()(nn.Embed(1024, 1024)(tokens))
    if __name__ == "__main__":
        Model().init(jax.random.key(0), jnp.ones((4096, 1024)))
"""
GEMM = {
    "metadata": {
        "benchmark_name": "GeneralizedGemmBenchmark",
        "params": {"m": 8192, "k": 8192, "n": 8192, "in_dtype": "bfloat16"},
        "device_info": {"platform": "tpu", "chip_version": "TPU v5 lite"},
    },
    "metrics": {"tflops_per_sec": 180},
}


def blocks(page, language):
    return re.findall(rf"(?s)```(?:{language})\n(.*?)```", page.read_text())


def commands(page):
    lines = (line for block in blocks(page, "sh|yaml") for line in block.splitlines())
    found = (re.search(r"(?:^|&& |- (?:run: )?)tpulint (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_the_commands_run(page, project, request):
    if page.stem == "compile":
        request.getfixturevalue("libtpu")
    project.model(MODEL)
    project.script("step(x)\n")
    project.script("def test_step():\n    step(x)\n", "tests/test_model.py")
    project.write("results/detailed.json", json.dumps([GEMM]))
    if page.stem == "README":
        (project.root / "fixtures").mkdir()
        shutil.copy(CHECKOUT / "fixtures/linen_encoder.py", project.root / "fixtures")
    for words in commands(page):
        result = project.run(*words)
        # The README's is also run where libtpu is not installed.
        assert result.status in (0, 1) or ("--compile" in words and "libtpu" in result.err), (words, result.err)
        assert "TPU001" not in result.out, words


def test_the_picture_shows_real_output(project, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    texts = ElementTree.parse("docs/report.svg").iter("{http://www.w3.org/2000/svg}text")
    shown = "".join(text.text or "" for text in texts)
    real = "$ tpulint fixtures/linen_encoder.py" + project.run("fixtures/linen_encoder.py").out
    assert "".join(shown.split()) == "".join(real.split()), "run: python docs/picture.py"


@pytest.mark.parametrize(("schema", "mark"), [("github-workflows", "runs-on:"), ("gitlab-ci", "codequality:")])
def test_the_ci_recipes_fit_their_schemas(schema, mark, tmp_path):
    (recipe,) = (block for block in blocks(CHECKOUT / "docs/ci.md", "yaml") if mark in block)
    (tmp_path / "recipe.yml").write_text(recipe)
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", schema, tmp_path / "recipe.yml"]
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
