"""Every command takes a script as it takes a file."""

import pytest

SCRIPT = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int)
    HIDDEN = 1030
    @jax.jit
    def mlp(x, up, down):
        return jax.nn.relu(x @ up) @ down
    up, down = jnp.ones((2048, HIDDEN)), jnp.ones((HIDDEN, 2048))
    for _ in range(3):
        mlp(jnp.ones((parser.parse_args().batch, 2048)), up, down)
"""
FLOPS = 4 * 8192 * 2048 * 1030


@pytest.fixture(autouse=True)
def script(project):
    return project.model(SCRIPT, "my train.py")


def test_check_gives_the_report_of_run(project):
    checked = project.check("--command", "'my train.py' --batch 8192")
    assert checked.out == project.observe("my train.py", "--batch", "8192").out
    assert (checked.status, checked.alarms, checked.targets["mlp"]["matmul_flops"]) == (1, [("TPU101", 9)], FLOPS)


def test_check_takes_files_and_commands_together(project):
    project.model(SCRIPT, "train.py")
    project.model("def tpulint_targets():\n    return {'own': (jnp.tanh, (jnp.ones(8),))}\n")
    result = project.check("model.py", "--command", "-m train --batch 8192")
    assert {name: target["origin"] for name, target in result.targets.items()} == {"own": "declared", "mlp": "observed"}


def test_a_script_is_profiled_on_each_chip(project):
    words = "profile", "--command", "'my train.py' --batch 8192", "--tpu", "v5e,v6e", "--output-format", "json"
    targets = project.run(*words).report["targets"]
    assert [(each["chip"], each["calls"], each["matmul_flops"]) for each in targets] == [
        ("v5e", 3, FLOPS),
        ("v6e", 3, FLOPS),
    ]
    assert {row["line"] for row in targets[0]["lines"]} == {9}


def test_a_fix_is_proved_by_running_the_edited_script(project, script):
    result = project.run("fix", "--command", "'my train.py' --batch 8192", "--write", "--unsafe")
    assert (result.status, "HIDDEN = 1024" in script.read_text()) == (0, True)


def test_no_trace_runs_no_command(project):
    project.model("raise SystemExit('it ran')", "train.py")
    result = project.check("--no-trace", "--command", "train.py")
    assert (result.status, result.targets) == (0, {})


@pytest.mark.parametrize("command", ["check", "profile", "fix"])
def test_a_script_that_fails_is_no_pass(command, project):
    result = project.run(command, "--command", "'my train.py' --batch many")
    assert (result.status, "invalid int value" in result.out + result.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "words"),
    [("", "name what to run"), ("'train.py", "no closing quotation"), ("absent.py", "absent.py is missing")],
)
def test_a_bad_command_is_bad_usage(command, words, project):
    result = project.run("--command", command)
    assert (result.status, words in result.err) == (2, True)


def test_a_command_in_the_settings_runs_in_their_folder_in_place_of_discovery(project, monkeypatch):
    project.model(SCRIPT + "    open('pyproject.toml')", "jobs/train.py")
    project.write("pyproject.toml", "[[tool.tpulint.targets]]\ncommand = 'jobs/train.py --batch 8192'\ntpu = 'v6e'")
    project.write("jobs/util.py", "")
    monkeypatch.chdir("jobs")
    (target,) = project.check().report["targets"]
    assert (target["origin"], target["chip"], target["matmul_flops"]) == ("observed", "v6e", FLOPS)
    assert project.check("util.py").targets == project.check("--no-trace").targets == {}


@pytest.mark.parametrize(
    ("entry", "words"),
    [("command = 'absent.py'", "absent.py is missing"), ("command = 'a.py'\nfile = 'a.py'", "either a 'command'")],
)
def test_a_bad_command_in_the_settings_is_no_pass(entry, words, project):
    project.write("pyproject.toml", f"[[tool.tpulint.targets]]\n{entry}")
    result = project.run("--exclude", "*.py")
    assert (result.status, words in result.err) == (2, True)
