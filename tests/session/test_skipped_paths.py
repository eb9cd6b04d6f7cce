"""A walk names what it passes by, unless the user asked it to."""

import os
import subprocess


def skipped(project, *arguments):
    remarks = project.check("--no-trace", *arguments).report["remarks"]
    return [remark["path"] for remark in remarks if remark["kind"] == "not looked at"]


def test_links_pipes_and_unwalked_folders_are_named(project):
    for name in ("common/model.py", "app/dist/shard.py", "app/.private/model.py"):
        project.write(name, "import jax\n")
    os.symlink("../common", "app/layers")
    os.symlink("gone.py", "app/old.py")
    os.symlink("loop", "app/loop")
    os.mkfifo("app/pipe.py")
    names = [".private", "dist", "layers", "loop", "old.py", "pipe.py"]
    assert skipped(project, "app") == [f"app/{name}" for name in names]
    for form in ("full", "concise"):
        assert "app/layers (a linked folder" in project.run("--no-trace", "--output-format", form, "app").out


def test_what_is_excluded_ignored_or_linted_anyway_is_not(project, tmp_path_factory):
    subprocess.run(["git", "init", "-q"], check=True)
    project.write(".gitignore", "data\n")
    project.write("common/model.py", "import jax\n")
    project.write(".github/ci.yml", "")
    for name in ("data", "vendor"):
        os.symlink(tmp_path_factory.mktemp(name), name)
    os.symlink("common", "layers")
    os.symlink("gone.npz", "weights.npz")
    assert skipped(project, "--exclude", "vendor") == []
