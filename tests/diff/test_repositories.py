"""The base, in repositories as people really have them."""

import json
import re
import shlex
import site
import subprocess
import sys
from pathlib import Path

import pytest

FINDER = """
    import importlib.util, sys
    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            return importlib.util.spec_from_file_location(name, {init!r}) if name == "mapped" else None
    sys.meta_path.append(Finder)
"""
LAYER = "import jax.numpy as jnp\ndef layer(x):\n    return x @ x\n"


def slow_down(repo):
    repo.edit("sizes.json", '"depth": 2', '"depth": 4')


def state_of(folder):
    """Git freshens a shared index whenever it reads one."""
    return {
        path: ("sharedindex" in path.name or path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_nothing_in_the_repository_is_touched_and_staged_edits_count(repo):
    repo.write(".git/hooks/post-index-change", "#!/bin/sh\ntouch hook-ran\n").chmod(0o755)
    repo.git("config", "core.splitIndex", "true")
    repo.edit("model.py", "RATE = 0.001", "RATE = 0.1")
    repo.git("stash")
    slow_down(repo)
    repo.git("add", "sizes.json")
    repo.write("notes.txt", "untracked")
    before = state_of(repo.root)
    assert repo.diff("--no-cache").status == 1
    assert state_of(repo.root) == before


def test_a_shallow_clone_says_what_to_fetch_and_that_works(repo, tmp_path, monkeypatch):
    first = repo.git("rev-parse", "HEAD")
    repo.git("checkout", "-b", "feature")
    slow_down(repo)
    repo.commit()
    for number, base in enumerate(["HEAD~1", "origin/main", "main", first, first[:8], "origin/main..."]):
        repo.git("clone", "--depth=1", repo.root.as_uri(), clone := tmp_path / str(number))
        monkeypatch.chdir(clone)
        result = repo.diff("--base", base, "sizes.json")
        assert (result.status, "shallow clone" in result.err) == (2, True)
        repo.git(*shlex.split(re.search(r"`git (.*)`", result.err)[1]), folder=clone)
        assert repo.git("rev-parse", base.removesuffix("..."), folder=clone) == first
    assert repo.diff("--base", "origin/main...", "sizes.json").report["base"] == first


@pytest.mark.parametrize(
    ("base", "words"),
    [("mian", "Did you mean main?"), ("HEAD~5", "does not reach"), ("--all", "one revision"), ("a..b", "one revision")],
)
def test_a_bad_base_is_named(repo, base, words):
    result = repo.diff(f"--base={base}")
    assert (result.status, words in result.err) == (2, True)


def test_there_must_be_a_repository_with_a_commit(project):
    assert "is in no working tree" in project.run("diff").err
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert "no commit yet" in project.run("diff").err


def test_from_a_subfolder_of_a_worktree_with_a_submodule_and_data_outside_git(repo, tmp_path, monkeypatch):
    library, tree = tmp_path / "library", tmp_path / "tree"
    repo.git("init", library)
    (library / "extra.py").write_text(LAYER)
    repo.git("add", ".", folder=library)
    repo.git("commit", "-m", "one", folder=library)
    repo.git("submodule", "add", library, "vendor")
    repo.write(".gitignore", "data/\n")
    script = """
        import subprocess, sys
        sys.path.append("../vendor")
        import extra
        subprocess.check_output(["git", "rev-parse", "HEAD"])
        size = int(open("data/ignored.txt").read()) * int(open("untracked.txt").read())
        jax.jit(lambda x, w: extra.layer(x @ w))(jnp.ones((size, size)), jnp.ones((size, size)))
    """
    repo.model(script, "runs/train.py")
    repo.commit()
    repo.git("worktree", "add", tree)
    repo.git("submodule", "update", "--init", folder=tree)
    (tree / "runs/data").mkdir()
    (tree / "runs/data/ignored.txt").write_text("128")
    (tree / "runs/untracked.txt").write_text("16")
    (tree / "vendor/extra.py").write_text(LAYER.replace("x @ x", "x @ x @ x"))
    monkeypatch.chdir(tree / "runs")
    (step,) = repo.diff("--command", "train.py").targets.values()
    assert (step["verdict"], step["before"]["path"]) == ("slower", "train.py")
    assert (step["before"]["op_counts"]["matmul"], step["after"]["op_counts"]["matmul"]) == (2, 3)
    assert (step["edit"]["path"], step["edit"]["line"]) == (str(tree / "vendor/extra.py"), 3)


def test_the_base_imports_its_own_code_however_the_project_is_installed(repo):
    """By a `.pth` path, by a finder as setuptools writes one, and as a copy. The environment is in the project."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.root / ".venv"], check=True)
    packages = next(repo.root.glob(".venv/lib/*/site-packages")).relative_to(repo.root)
    homes = {"listed": "one/listed", "mapped": "two/lib", "copied": "three/src/copied"}
    for home in (*homes.values(), f"{packages}/copied"):
        repo.write(f"{home}/__init__.py", "")
        repo.write(f"{home}/net.py", LAYER)
    paths = [*site.getsitepackages(), str(repo.root / "one"), "import editable_finder"]
    repo.write(f"{packages}/project.pth", "\n".join(paths))
    repo.write(f"{packages}/editable_finder.py", FINDER.format(init=str(repo.root / "two/lib/__init__.py")))
    origin = {"url": (repo.root / "three").as_uri(), "dir_info": {}}
    repo.write(f"{packages}/copied-1.dist-info/direct_url.json", json.dumps(origin))
    entries = ", ".join(f"'{name}': ({name}.net.layer, (jnp.ones((1024, 1024)),))" for name in homes)
    repo.model(f"import listed.net, mapped.net, copied.net\ndef tpulint_targets():\n    return {{{entries}}}\n")
    repo.write(".gitignore", ".venv\n")
    repo.commit()
    for home in homes.values():
        repo.edit(f"{home}/net.py", "x @ x", "x @ x @ x")
    edits = {name: each["edit"] and each["edit"]["path"] for name, each in repo.diff("model.py").targets.items()}
    assert edits == {name: f"{home}/net.py" for name, home in homes.items()}


def test_the_base_is_traced_once_for_its_content(repo, monkeypatch):
    from tpulint.session import workers

    traced, trace_file = [], workers._trace_file

    def noting(server, job, *rest):
        traced.append(Path(job.path).is_relative_to(repo.root))
        return trace_file(server, job, *rest)

    monkeypatch.setattr(workers, "_trace_file", noting)
    repo.write("README.md", "one")
    repo.edit("model.py", "RATE = 0.001", "RATE = 0.5")
    repo.commit()
    slow_down(repo)
    first = repo.diff("model.py")
    assert (traced, repo.diff("model.py").out) == ([True, False], first.out)
    repo.write("README.md", "two")
    repo.git("commit", "-m", "words", "README.md")
    assert repo.diff("model.py").targets == first.targets
    repo.edit("sizes.json", '"depth": 4', '"depth": 2')
    assert (repo.diff("model.py").status, traced) == (0, [True, False, True])
