"""The report names a config or an override that its sizes do not come from."""

import pytest

MODEL = """
    import flax.linen as nn
    class Mlp(nn.Module):
        width: int = 256
        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.width)(x)
"""
ARGPARSE = "import argparse, model\nparser = argparse.ArgumentParser()\n"
TAKES_CONFIG = ARGPARSE + "parser.add_argument('-c', '--config')"


def remarks(project, files, *arguments):
    project.model(MODEL)
    for name, text in files.items():
        project.write(name, text)
    result = project.check("model.py", *arguments)
    assert result.status == 0
    return [remark["text"] for remark in result.report["remarks"] if remark["kind"] == "not applied"]


def test_each_kind_of_config_is_named_with_its_command(project):
    configs = {
        "configs/a.yaml": "model:\n  width: 300\n",
        "configs/b.gin": "Mlp.width = 300\n",
        "configs/c.toml": "[model]\nwidth = 300\n",
        "configs/large.py": "def get_config(config):\n    config.width = 300\n",
        "large.json": '{"width": 300}',
    }
    assert remarks(project, {"train.py": TAKES_CONFIG, **configs}) == [
        f"{name}, which sets width, so sizes are defaults or guesses (use --command 'train.py --config {name}')"
        for name in configs
    ]


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"train.py": ARGPARSE + "parser.add_argument('--batch-size', default=8)"}, "train.py --batch-size N"),
        ({"train.py": "import model\nflags.DEFINE_integer('width', 256, '')"}, "train.py --width N"),
        ({"train.py": "import model\n@dataclass\nclass A:\n  width: int = 8\ntyro.cli(A)"}, "train.py --width N"),
        (
            {"train.py": "import model\n@hydra.main()\ndef main(c): ...", "conf/net/big.yaml": "width: 300"},
            "train.py net=big",
        ),
        (
            {"train.py": TAKES_CONFIG, "scripts/go.sh": "python train.py \\\n  --width 300 | tee log"},
            "train.py --width 300",
        ),
    ],
    ids=["argparse", "absl", "tyro", "hydra", "shell"],
)
def test_an_override_is_named_with_its_command(files, command, project):
    (remark,) = remarks(project, files)
    assert f"--command '{command}'" in remark


def test_files_and_flags_that_set_no_size_of_the_model_are_not(project):
    files = {
        "train.py": ARGPARSE + "parser.add_argument('--lr')\nparser.add_argument('--batch-norm', action='store_true')",
        "configs/logging.yaml": "level: 3\nmax_length: 100\n# width: 300",
        "images.json": '{"width": 640, "height": 480, "file_name": "a.png"}',
        "ruff.toml": "line-length = 120",
    }
    assert remarks(project, files) == []


@pytest.mark.parametrize(
    "files",
    [
        {"configs/default.py": "def get_config():\n    return dict(width=512)\n"},
        {
            "config.json": '{"width": 512}',
            "train.py": "import json, model\nmodel.Mlp(width=json.load(open('config.json'))['width'])",
        },
    ],
    ids=["by discovery", "by the script"],
)
def test_a_config_that_was_applied_is_not(files, project):
    assert remarks(project, files) == []
    assert "width=512" in project.check("model.py").targets["Mlp"]["call"]


def test_a_new_config_is_seen_through_the_cache_and_a_command_settles_it(project):
    project.script("step(x)")
    assert remarks(project, {}) == []
    assert len(remarks(project, {"configs/large.yaml": "width: 300"})) == 1
    assert remarks(project, {}, "--command", "train.py") == []
