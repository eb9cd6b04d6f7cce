"""Completion in real shells, and progress on a real terminal."""

import contextlib
import os
import pty
import select
import shutil
import subprocess
import sysconfig

import pytest

from tpulint.cli import COMMANDS, main

# What readline does at a Tab, but for the drawing.
BASH = """
eval "$(tpulint completion bash)"
function=$(complete -p tpulint | sed 's/.* -F \\([^ ]*\\).*/\\1/')
for COMP_LINE; do
  COMP_POINT=${#COMP_LINE} COMP_TYPE=9
  "$function" tpulint
  echo "${COMPREPLY[*]}"
done
"""
OFFERS = {
    "tpulint pro": "profile program.py",
    "tpulint --tra": "--train",
    "tpulint mo": "model.py",
    "tpulint program.py pro": "program.py",
    "tpulint fix model.py --wr": "--write",
    "tpulint profile --tpu v5e,v6": "v5e,v6e",
    "tpulint plan --goal ": "cost speed",
    "tpulint run --ste": "--steps",
    "tpulint run pro": "program.py",
    "tpulint rule TPU20": "TPU201 TPU202 TPU203 TPU204 TPU205 TPU206 TPU207",
    "tpulint --output-format sa": "sarif",
    "tpulint --target pre": "pretrain",
    "tpulint --timeout ": "",
}


@pytest.fixture
def on_path(project, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    project.write("model.py", "")
    project.write("program.py", "")
    project.write("pyproject.toml", "[[tool.tpulint.targets]]\nname = 'pretrain'\ncommand = 'program.py'")


def test_bash_completes_commands_options_and_their_values(on_path):
    lines = subprocess.check_output(["bash", "-c", BASH, "bash", *OFFERS], text=True).splitlines()
    assert dict(zip(OFFERS, (" ".join(sorted(line.split())) for line in lines))) == OFFERS


@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
def test_fish_shows_what_each_command_does(on_path):
    script = "tpulint completion fish | source; complete --do-complete 'tpulint cal'"
    offered = subprocess.check_output(["fish", "--no-config", "-c", script], text=True)
    assert offered == f"calibrate\t{COMMANDS['calibrate']}\n"


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("check model.py", "Tracing model.py (1 of 1)"),
        ("run train.py", "Running train.py"),
        ("profile model.py", "Tracing model.py"),
        ("fix model.py", "Trying edits"),
        ("plan model.py --vary tpu=v5e,v6e", "Searching 2 candidates"),
        ("init", "Running train.py"),
        ("calibrate absent.json", "Reading files"),
    ],
)
def test_a_slow_command_shows_progress_on_a_terminal(command, shown, project, monkeypatch):
    project.model("jax.jit(jnp.dot)(jnp.ones((128, 128)), jnp.ones((128, 128)))")
    project.script("if __name__ == '__main__':\n    step(x)")
    monkeypatch.setattr("rich.console.Console.is_dumb_terminal", False)
    screen, terminal = pty.openpty()
    # A full terminal then drops text, and does not wait for a reader.
    os.set_blocking(terminal, False)
    with open(screen, "rb", buffering=0) as reader, open(terminal, "w") as writer, contextlib.redirect_stderr(writer):
        main(command.split())
        text = b""
        while select.select([reader], [], [], 0.05)[0]:
            text += reader.read(2**16)
    assert shown in text.decode(errors="replace")
    assert shown not in project.capsys.readouterr().out
