"""A command works as a README gives it."""

import os
import subprocess

import pytest

from tpulint.base.errors import UsageError
from tpulint.session.config import Config
from tpulint.session.scripts import parse_command, source_of
from tpulint.session.session import Selection, Session


@pytest.fixture(autouse=True)
def files(project, monkeypatch):
    for name in ("train.py", "jobs/tune.py", "a.bin", "b.bin", "src/net/cli.py", "launch.sh"):
        project.write(name, "")
    project.write("pyproject.toml", '\ufeff[project.scripts]\r\nnet-train = "net.cli:main"\r\n')
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("FLAGS", "--a 1")
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.mark.parametrize(
    "command",
    [
        "python train.py --n 1",
        "$ python3.12 -u -W ignore ./jobs/../train.py --n 1",
        ".venv/bin/python train.py --n 1  # a comment",
        "uv run --extra tpu --frozen train.py --n 1",
        "poetry run python train.py \\\n    --n 1\n",
        "python train.py \\ \r\n  --n 1\r\n",
        "nohup python train.py --n 1 > log.txt 2>&1 &",
        "time python train.py --n 1 2>&1 | tee log.txt",
        "N=1\npython train.py --n $N",
    ],
)
def test_what_surrounds_the_script_is_dropped(command):
    script = parse_command(command)
    assert (os.path.normpath(script.command[0]), *script.command[1:]) == ("train.py", "--n", "1")
    assert (script.is_module, script.environment) == (False, ())


@pytest.mark.parametrize("command", ["-m net.x 1", "python -um net.x 1", "python -mnet.x 1", "uv run --module net.x 1"])
def test_a_module_is_one(command):
    script = parse_command(command)
    assert (script.command, script.is_module) == (("net.x", "1"), True)


@pytest.mark.parametrize(
    "arguments",
    [
        "~/data dir=~/x '~/kept' ~key a~b",
        """'${oc.env:X}' "$HOME/a b" \\$HOME ${ABSENT:-3} $FLAGS "$FLAGS" $(pwd)/x""",
        """*.bin '*.bin' *.none 'a|b' "say \\"x\\"" a\\ b '' a#b sizes=[1,2] a\\\nb""",
    ],
)
def test_words_are_those_of_bash(arguments):
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {arguments}"], text=True)
    assert list(parse_command(f"train.py {arguments}").command[1:]) == printed.splitlines()


def test_folders_and_variables_are_kept(project):
    script = parse_command("export A='x y'; cd jobs && TPULINT_GUARD=python PYTHONPATH=$PYTHONPATH:.. python tune.py")
    assert source_of(script) == project.root / "jobs/tune.py"
    assert script.environment == (("A", "x y"), ("PYTHONPATH", str(project.root)))


def test_a_console_script_is_its_function(project):
    script = parse_command("uv run net-train --n 1")
    assert (script.command, source_of(script)) == (("net.cli:main", "--n", "1"), project.root / "src/net/cli.py")
    assert parse_command("pygmentize").command == ("pygments.cmdline:main",)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("cat a.bin | python train.py", "| needs a shell"),
        ("python train.py < a.bin", "< needs a shell"),
        ("python train.py --run=$(date +%s)", "$(date +%s) needs a shell"),
        ("python train.py --dir=<your bucket>", "<your bucket> is a placeholder"),
        ("python train.py --dir=$ABSENT", "$ABSENT is not set"),
        ("pip install . && python train.py", "python would be a second program"),
        ("cd nowhere && python train.py", "no folder nowhere"),
        ("bash launch.sh", "bash is not Python"),
        ("./launch.sh", "./launch.sh is not Python"),
        ("python -c 'import train'", "cannot run `python -c`"),
        ("uv run --directory jobs tune.py", "does not apply --directory"),
        ("net-trian", "Did you mean net-train?"),
        ("python", "name what to run"),
    ],
)
def test_what_cannot_work_is_named(command, words):
    with pytest.raises(UsageError) as raised:
        parse_command(command)
    assert words in str(raised.value)


def test_a_console_script_runs_with_its_variables(project):
    code = "import os, sys\ndef main():\n    jax.jit(lambda x: x @ x)(jnp.ones((int(os.environ['N']),) * 2))"
    project.model(code, "src/net/cli.py")
    (target,) = project.observe("N=256", "uv", "run", "net-train").report["targets"]
    assert target["matmul_flops"] == 2 * 256**3


def test_a_name_selects_a_command_and_is_shown(project):
    project.model("import sys\n@jax.jit\ndef f(x):\n    return x @ x\nf(jnp.ones((int(sys.argv[1]),) * 2))", "train.py")
    entry = "[[tool.tpulint.targets]]\nname = '{}'\ncommand = 'python train.py {}'\n"
    project.write("pyproject.toml", entry.format("small", 128) + entry.format("large", 256))
    (target,) = project.check("--target", "large").report["targets"]
    assert (target["name"], target["declared_as"], target["matmul_flops"]) == ("f [large]", "large", 2 * 256**3)
    assert "f [large]" in project.run("profile", "--target", "large").out
    assert "Did you mean large?" in project.run("--target", "lage").err


def test_data_reaches_the_script_and_the_command_line_wins(project):
    project.write("pyproject.toml", "[[tool.tpulint.targets]]\ncommand = 'train.py'\ndata = 'f32[8]'")
    given = [Session(Config({})).targets(Selection(["train.py"], data=data)) for data in ("", "i32[4]")]
    assert [target.script.data for (target,) in given] == ["f32[8]", "i32[4]"]


@pytest.mark.parametrize(
    ("words", "entry", "error"),
    [
        (["run", "--data", "f32[?]", "train.py"], "file = 'train.py'", "still has a ?"),
        (["profile", "--command", "train.py", "--data", "[1]"], "file = 'train.py'", "has 1 for an array"),
        (["fix", "train.py", "--data", "f32[8]"], "file = 'train.py'", "--data is the batch of a command"),
        (["check"], "command = 'train.py'\ndata = 'tokens'", "has tokens for an array"),
        (["check"], "file = 'train.py'\ndata = 'f32[8]'", "'data' is the batch of a 'command'"),
    ],
)
def test_bad_data_is_bad_usage(words, entry, error, project):
    project.write("pyproject.toml", f"[[tool.tpulint.targets]]\n{entry}")
    result = project.run(*words)
    assert (result.status, error in result.err) == (2, True)
