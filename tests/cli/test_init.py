"""`init` finds the command that trains, and adds it to the settings without disturbing them."""

import tomllib

import pytest

from tpulint.commands.init.proposals import proposals
from tpulint.commands.init.settings_file import SettingsFile, Table

MAIN = "if __name__ == '__main__':\n    train()\n"


def proposed(project, files):
    paths = [project.write(name, text) for name, text in files.items()]
    return proposals(project.root, [project.root], [path for path in paths if path.suffix == ".py"])


@pytest.mark.parametrize(
    ("readme", "command"),
    [
        ("See `train.py`. Run `python train.py --n 1` now.", "python train.py --n 1"),
        ("\ufeff```sh\r\n$ python train.py \\\r\n    --n 1  # fast\r\n```\r\n", "python train.py --n 1"),
        ("1. Go:\n\n   ```\n   python download.py && uv run train.py\n   ```", "uv run train.py"),
        ("    git clone x\n    cd clone/jobs\n\nThen:\n\n    python main.py a=1", "cd jobs && python main.py a=1"),
        ("```\npython -m net.train\n```", "PYTHONPATH=src python -m net.train"),
        (
            "```\nexport KEY=secret\nexport JAX_ENABLE_X64=1\nN=8\npython train.py --n=$N\n```",
            "JAX_ENABLE_X64=1 python train.py --n=8",
        ),
        (
            "```\npython train.py --ckpt_dir <your path> run_name=${RUN?} out=gs://$BUCKET/x --log=$HOME\n```",
            "python train.py --ckpt_dir /tmp/ckpt_dir run_name=tpulint out=gs://tpulint/x --log=$HOME",
        ),
        (
            "```\npython train.py --config <path>\npython train.py --config a.yaml\n```",
            "python train.py --config a.yaml",
        ),
    ],
)
def test_the_readme_gives_the_command(readme, command, project):
    scripts = dict.fromkeys(("train.py", "download.py", "jobs/main.py", "src/net/train.py"), "")
    assert proposed(project, scripts | {"README.md": readme.encode()})[0].command == command


def test_other_guides_and_a_scripts_docstring_count(project):
    files = {
        "README.md": "```\ntrain.py    The loop\npython train.py --help\n```",
        "docs/start.md": "```\npython train.py --dir=gs://{your-bucket} --config=$(pwd)/a.py\n```",
        "train.py": MAIN,
        "jobs/train.py": '"""Usage:\n  $ python train.py --n 2\n"""\n' + MAIN,
    }
    commands = [each.command for each in proposed(project, files)]
    assert commands == ["python train.py --dir=gs://tpulint --config=$(pwd)/a.py", "cd jobs && python train.py --n 2"]


def test_a_size_is_never_filled_in(project):
    (found,) = proposed(
        project, {"train.py": "", "README.rst": "::\n\n   python train.py --batch <size> --dir=a $N ..."}
    )
    assert (found.command, found.unfilled) == ("python train.py --batch <size> --dir=a $N ...", ("<size>", "$N", "..."))


def test_entry_points_follow_the_readme(project):
    files = {
        "pyproject.toml": "[project.scripts]\nnet-train = 'net.cli:train'\nnet-eval = 'net.cli:evaluate'",
        "README.md": "`python run.py big`",
        **dict.fromkeys(("run.py", "net/cli.py", "tools/train_small.py", "train_test.py", "plot.py"), MAIN),
        "net/train.py": "def train(): ...",
    }
    commands = [each.command for each in proposed(project, files)]
    assert commands == ["python run.py big", "net-train", "python tools/train_small.py"]


@pytest.mark.parametrize(
    "before",
    [
        "",
        "\ufeff[tool.tpulint]\r\ntpu = 'v6e'  # ours\r\n\r\n# The linter\r\n[tool.ruff]\r\nx = nan",
        "[[tool.tpulint.targets]]\nfile = 'a.py'\n[tool.ruff]\n[tool.tpulint.thresholds]\n",
        "[tool.tpulint]\r\ntargets = [  # ours\r\n  { file = 'a.py' },\r\n]\r\n",
        "[tool]\ntpulint = { tpu = 'v6e' }  # ours\n",
        "tool.tpulint.tpu = 'v6e'\n",
        "[tool.tpulint]\nexclude = [\n  'a',\n]\n[tool.ruff]\nx = [\n  [1],\n]\n",
        "[tool.tpulint]\nnote = '''\n[not.a.table]\n'''\n",
    ],
)
def test_the_settings_are_edited_in_place(before, project):
    file, fields = project.write("pyproject.toml", before.encode()), {"command": 'train.py --name "é\\"'}
    SettingsFile(file).add([Table(fields, ["A note"]), Table({"command": "draft.py"}, is_draft=True)])
    after = file.read_bytes().decode()
    old, new = (tomllib.loads(text.lstrip("\ufeff")).get("tool", {}).get("tpulint", {}) for text in (before, after))
    assert new == (old or {"version": 1}) | {"targets": [*old.get("targets", ()), fields]}
    rest = iter(after)
    assert all(character in rest for character in before)
    assert ("A note" in after, SettingsFile(file).has_draft("command", "draft.py")) == (True, True)
    assert "\r\n" not in before or "\n" not in after.replace("\r\n", "")
    assert "# The linter" not in before or after.endswith("\r\n\r\n# The linter\r\n[tool.ruff]\r\nx = nan")


def test_only_a_command_that_reaches_its_step_is_declared(project):
    project.script("import sys\nfor _ in range(int(sys.argv[1])):\n    step(x)", "jobs/train.py")
    project.write("pretrain.py", "raise SystemExit('no cluster')")
    project.write("README.md", "```\npython pretrain.py\ncd jobs\npython train.py 3\n```")
    result = project.run("init", "--tpu", "v6e")
    assert (result.status, "no cluster" in result.out) == (0, True)
    text = (project.root / "pyproject.toml").read_text()
    targets = [each for each in tomllib.loads(text)["tool"]["tpulint"]["targets"] if "command" in each]
    assert targets == [{"command": "cd jobs && python train.py 3", "tpu": "v6e"}]
    assert '# command = "python pretrain.py"' in text
    assert [each["calls"] for each in project.check().report["targets"] if each["origin"] == "observed"] == [3]
    assert ("unchanged" in project.run("init").out, (project.root / "pyproject.toml").read_text()) == (True, text)


def test_what_the_command_checks_gets_no_draft_and_no_remark(project):
    project.write("layers.py", "import jax\ndef double(x): return jax.numpy.add(x, x)\n")
    project.model(
        """
        import sys
        from layers import double
        @jax.jit
        def train_step(state, x):
            return jax.grad(lambda w: double(x @ w).sum())(state["w"] / int(sys.argv[1]))
        if __name__ == "__main__":
            train_step({"w": jnp.ones((128, 128))}, jnp.ones((128, 128)))
        """,
        "train.py",
    )
    project.write("README.md", "```sh\npython train.py 4\n```\n")
    assert project.run("init").status == 0
    assert "Did not trace" not in (project.root / "pyproject.toml").read_text()
    assert "No model in" not in project.run(".").out
