"""Installs the package as users do, outside the checkout."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

pytestmark = pytest.mark.install
MODEL = """
import jax, jax.numpy as jnp
{imports}
@jax.jit
def project(x, w):
    return x @ w
if __name__ == "__main__":
    project(jnp.ones((4096, WIDTH), "bfloat16"), jnp.ones((WIDTH, 4096), "bfloat16"))
"""


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def commit(folder):
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m start"):
        succeed("git", *command.split(), cwd=folder)
    return succeed("git", "rev-parse", "HEAD", cwd=folder).strip()


@pytest.fixture(scope="module")
def repository(checkout, tmp_path_factory):
    copy = tmp_path_factory.mktemp("repository")
    for name in ("tpulint", "rules"):
        shutil.copytree(checkout / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "hatch_build.py", ".pre-commit-hooks.yaml"):
        shutil.copy(checkout / name, copy)
    commit(copy)
    return copy


def environment_with_jax(folder):
    """A new environment that borrows this one's libraries, which saves installing jax again."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return packages


def test_a_wheel_lints_and_shows_a_page(repository, project):
    succeed(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", repository)
    (wheel,) = project.root.glob("dist/*.whl")
    packages = environment_with_jax(project.root / "env")
    options = "--no-deps", "--no-compile", "--ignore-installed"
    succeed(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", *options, wheel)
    project.write("model.py", MODEL.format(imports="WIDTH = 300"))
    assert (packages / "tpulint/rule_pages/TPU101.md").exists()
    assert "warning[TPU101]" in run("env/bin/tpulint", "model.py").stdout
    assert "## When to ignore it" in succeed("env/bin/tpulint", "rule", "TPU101")


def test_pip_brings_flax_only_where_there_is_no_jax_to_upgrade(repository, project):
    def brings_flax(source):
        options = "--dry-run", "--no-deps", "--quiet", "--report", "-"
        (wanted,) = json.loads(succeed("env/bin/python", "-m", "pip", "install", *options, source))["install"]
        return "flax" in wanted["metadata"]["requires_dist"]

    venv.create("env", symlinks=True)
    (packages,) = project.root.glob("env/lib/*/site-packages")
    (packages / "pip").symlink_to(Path(sysconfig.get_path("purelib"), "pip"))
    assert brings_flax(repository)
    # pip may keep this wheel, and give it to another environment.
    assert not brings_flax(f"git+{repository.as_uri()}")
    (packages / "jax.py").touch()
    assert not brings_flax(repository)


def test_the_hook_traces_under_the_projects_environment(repository, project, tmp_path_factory):
    (environment_with_jax(project.root / ".venv") / "only_here.py").write_text("WIDTH = 300")
    project.write(".gitignore", ".venv")
    project.write("pyproject.toml", "[tool.tpulint]\nexclude = ['legacy']")
    project.write("model.py", MODEL.format(imports="from only_here import WIDTH"))
    project.write("sweep.py", "import jax\nfor scale in range(100):\n    jax.jit(lambda x: x * scale)(1.0)\n")
    project.write("notes.py", "print('no model')")
    revision = succeed("git", "rev-parse", "HEAD", cwd=repository).strip()
    project.write(
        ".pre-commit-config.yaml",
        f"repos: [{{repo: '{repository}', rev: '{revision}', hooks: [{{id: tpulint}}, {{id: tpulint-source}}]}}]",
    )
    commit(project.root)
    home = tmp_path_factory.mktemp("hooks")
    options = {"PRE_COMMIT_HOME": str(home)}
    result = run(sys.executable, "-m", "pre_commit", "run", "--all-files", env=os.environ | options)
    assert result.returncode == 1
    tracing, reading = result.stdout.split("tpulint (source rules)")
    assert ("warning[TPU101]: matmul contracts over 300" in tracing, "warning[TPU001]" in tracing) == (True, False)
    assert ("warning[TPU203]" in reading, "Traced 0 models" in reading, "TPU101" in reading) == (True, True, False)

    (own,) = home.glob("repo*/py_env-*")
    assert sum(file.lstat().st_size for file in own.rglob("*")) < 40e6
    assert succeed(own / "bin/python", "-m", "pip", "list").count("jax") == 0

    # An environment that is active, and outside the project.
    elsewhere = (project.root / ".venv").rename(tmp_path_factory.mktemp("elsewhere") / "env")
    active = {"VIRTUAL_ENV": str(elsewhere), "PATH": f"{elsewhere / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    result = run(sys.executable, "-m", "pre_commit", "run", "tpulint", "-a", env=os.environ | options | active)
    assert "warning[TPU101]: matmul contracts over 300" in result.stdout

    # A commit of the config alone, with no environment active. The Python that runs pre-commit has jax.
    project.write("model.py", MODEL.format(imports="WIDTH = int(open('width.yaml').read())"))
    project.write("width.yaml", "330")
    options["PATH"] = os.path.dirname(shutil.which("git"))
    result = run(
        sys.executable, "-m", "pre_commit", "run", "tpulint", "--files", "width.yaml", env=os.environ | options
    )
    assert "warning[TPU101]: matmul contracts over 330" in result.stdout


def test_the_hook_lists_all_that_its_packages_need(checkout):
    """pip is told to add nothing."""
    for hook in yaml.safe_load((checkout / ".pre-commit-hooks.yaml").read_text()):
        listed = {Requirement(word).name for word in hook["additional_dependencies"] if not word.startswith("-")}
        needs = (Requirement(each) for name in listed for each in importlib.metadata.requires(name) or ())
        assert {each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})} <= listed
