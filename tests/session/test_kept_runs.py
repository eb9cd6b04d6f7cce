"""A command runs again when something that it read has changed, and only then."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from tpulint.base.dependencies import UNKNOWN, state_of
from tpulint.base.git_queries import query_of
from tpulint.session import kept_runs

STEP = "jax.jit(lambda x: x @ x)(np.ones((n, n), 'float32'))"


@pytest.fixture
def runs(monkeypatch):
    started, real = [], kept_runs.observe
    monkeypatch.setattr(kept_runs, "observe", lambda *arguments: started.append(1) or real(*arguments))
    return started


def size_in(result):
    (target,) = result.report["targets"]
    return round((target["matmul_flops"] / 2) ** (1 / 3))


def git(*words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], check=True, capture_output=True)


def test_every_input_is_seen_and_its_own_writes_are_not(project, runs, monkeypatch):
    project.script(f"""
        import json, os, shutil, time
        out = f"outputs/{{time.time_ns()}}"
        os.makedirs(out)
        print("started", file=open("log.txt", "a"), flush=True)
        shutil.copy2("config.json", out + "/draft", follow_symlinks=False)
        os.rename(out + "/draft", out + "/config.json")
        n = json.load(open(out + "/config.json"))["n"] + len(os.listdir("outputs")) - 1
        n += os.path.exists("local/wide") + int(os.environ.get("MORE", 0))
        {STEP}
    """)
    project.write("config.json", '{"n": 128}')
    project.write("log.txt", "")
    project.write("local/other", "")
    assert size_in(project.check("--command", "python train.py")) == 128
    project.write("log.txt", "a real run")
    profiled = project.run("profile", "--command", "train.py", "--output-format", "json")
    assert (size_in(profiled), size_in(project.observe("train.py")), len(runs)) == (128, 128, 1)
    changes = [
        lambda: project.write("config.json", '{"n": 256}'),
        lambda: project.write("local/wide", ""),
        lambda: monkeypatch.setenv("MORE", "2"),
    ]
    assert [(change(), size_in(project.observe("train.py")))[1] for change in changes] == [256, 257, 259]


@pytest.mark.parametrize(
    ("options", "more"),
    [(["--execute"], ""), (["--allow-network"], ""), ([], "raise KeyError"), ([], "import os; os.system('true')")],
)
def test_what_may_not_repeat_is_not_kept(options, more, project, runs):
    project.script(f"step(x)\n{more}")
    assert project.observe(*options, "train.py").status == project.observe(*options, "train.py").status
    assert len(runs) == 2


def test_a_run_that_is_cut_short_is_not_kept(project):
    project.script("import time\nstep(x)\ntime.sleep(600)")
    assert "--timeout" in project.observe("--timeout", "1", "train.py").out
    assert not list(Path(os.environ["TPULINT_CACHE_DIR"]).glob("*.traces"))


@pytest.mark.parametrize("guard", ["namespace"], indirect=True)
def test_git_is_asked_again(guard, project, runs):
    ask = "subprocess.check_output(['git', 'rev-parse', '--abbrev-ref', 'HEAD'], env=os.environ | {'LANG': 'C'})"
    project.script(f"import os, subprocess\nn = 128 * len({ask}.strip())\n{STEP}")
    git("init", "-b", "a")
    git("commit", "--allow-empty", "-m", "first")
    assert (size_in(project.observe("train.py")), size_in(project.observe("train.py")), len(runs)) == (128, 128, 1)
    git("switch", "-c", "bb")
    assert size_in(project.observe("train.py")) == 256


@pytest.mark.parametrize("guard", ["namespace"], indirect=True)
def test_git_in_another_repository_is_another_process_and_the_report_says_so(guard, project):
    project.script("import subprocess\nsubprocess.run(['git', 'status'], env={'GIT_DIR': 'other'})\nstep(x)")
    assert "Not cached, since it starts another process: train.py" in project.run("run", "train.py").out


@pytest.mark.parametrize(
    ("command", "is_query"),
    [
        ("git rev-parse --short HEAD", True),
        ("git -C lib log -1 --format=%H", True),
        ("git diff HEAD", True),
        ("git diff --output=patch", False),
        ("git branch new", False),
        ("git commit", False),
        ("hg status", False),
    ],
)
def test_only_what_reads_is_asked_again(command, is_query):
    assert bool(query_of(command.split(), ".")) == is_query


def test_an_edit_during_the_run_is_not_taken_for_the_scripts(project):
    key = "content", str(project.write("config.json", "{}"))
    assert kept_runs.on_the_real_disk({key: "as written"}, time.time_ns() + 10**9) == {key: state_of(*key)}
    assert kept_runs.on_the_real_disk({key: "as read"}, time.time_ns() - 10**10) == {key: UNKNOWN}


def test_the_hook_runs_a_command_only_for_what_it_read(project, runs):
    project.script(f"n = int(open('conf/n.txt').read())\n{STEP}")
    project.write("pyproject.toml", "[[tool.tpulint.targets]]\ncommand = 'python train.py'")
    for name, text in {"conf/n.txt": "128", "conf/other.yaml": "", "tools/plot.py": ""}.items():
        project.write(name, text)
    assert size_in(project.check("--pre-commit", "conf/other.yaml")) == 128
    assert project.check("--pre-commit", "conf/other.yaml").targets == {}
    project.write("tools/plot.py", "import os")
    assert (size_in(project.check("--pre-commit", "tools/plot.py")), len(runs)) == (128, 1)
    project.write("conf/n.txt", "256")
    assert size_in(project.check("--pre-commit", "conf/n.txt")) == 256
