"""With each real config system, a size is traced to the line that sets it, and `fix` edits that line."""

import pytest

from tpulint.session import kept_runs

NET = """
import flax.linen as nn
class Mlp(nn.Module):
    hidden: int = 1030
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2048)(nn.relu(nn.Dense(self.hidden)(x)))
def train(model):
    x = jnp.ones((8192, 2048), jnp.bfloat16)
    params = jax.eval_shape(model.init, jax.random.key(0), x)
    params = jax.tree.map(lambda each: jnp.zeros(each.shape, jnp.bfloat16), params)
    step = jax.jit(lambda params, x: model.apply(params, x))
    for _ in range(3):
        step(params, x)
"""
HYDRA = {
    "train.py": """
        import hydra, net
        @hydra.main(config_path="conf", config_name="config", version_base="1.1")
        def main(cfg):
            open("metrics.json", "w").write('{"hidden": 1030}')
            net.train(hydra.utils.instantiate(cfg.model))
        main()
    """,
    "conf/config.yaml": "defaults:\n  - model: small\n  - _self_\nwidth: 1030\n",
    "conf/model/small.yaml": "_target_: net.Mlp\nhidden: 1030\n",
    "conf/model/wide.yaml": b"\xef\xbb\xbf# caf\xc3\xa9\r\n_target_: net.Mlp\r\nhidden: 1030  # wide\r\n",
}
GIN = {
    "train.py": """
        import gin, net
        from absl import app, flags
        flags.DEFINE_multi_string("gin_bindings", [], "")
        Mlp = gin.external_configurable(net.Mlp)
        def main(_):
            gin.parse_config_files_and_bindings(["run.gin"], flags.FLAGS.gin_bindings)
            net.train(Mlp())
        app.run(main)
    """,
    "run.gin": "include 'base.gin'\nMlp.hidden = %WIDTH\n",
    "base.gin": "STEPS = 1030\nWIDTH = 1030\n",
}
ML_COLLECTIONS = {
    "train.py": """
        import net
        from absl import app, flags
        from ml_collections import config_flags
        config_flags.DEFINE_config_file("config")
        def main(_):
            net.train(net.Mlp(flags.FLAGS.config.encoder.hidden))
        app.run(main)
    """,
    "configs/big.py": """
        from ml_collections import ConfigDict
        def get_config():
            config = ConfigDict({"encoder": {}, "decoder": {"hidden": 1030}})
            config.encoder.hidden = 1030
            return config
    """,
    "configs/unused.py": "def get_config(config):\n    config.encoder.hidden = 1030\n",
}
ARGPARSE = {
    "train.py": """
        import argparse, net
        parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
        parser.add_argument("--hidden-size", type=int, default=1030)
        net.train(net.Mlp(parser.parse_args().hidden_size))
    """,
    "args.txt": "--hidden-size\n1030\n",
}
OMEGACONF = {
    "train.py": """
        import net
        from omegaconf import OmegaConf
        cfg = OmegaConf.merge(OmegaConf.load("base.yaml"), OmegaConf.from_cli())
        net.train(net.Mlp(**cfg.encoder))
    """,
    "base.yaml": "encoder:\n  hidden: 1030\ndecoder:\n  hidden: 1030\n",
}


def set_up(project, files):
    project.model(NET, "net.py")
    for name, text in files.items():
        project.write(name, text)


def origin_in(result):
    (finding,) = result.findings("TPU101", "warning")
    origin = finding["cost"]["origin"]
    return [f"{each['path']}:{each['line']}" for each in origin["places"]] + origin.get("arguments", [])


@pytest.mark.parametrize(
    ("files", "arguments", "place"),
    [
        (GIN, [], "base.gin:2"),
        (ML_COLLECTIONS, ["--config=configs/big.py"], "configs/big.py:4"),
        (ARGPARSE, ["@args.txt"], "args.txt:2"),
    ],
    ids=["gin", "ml_collections", "argparse"],
)
def test_a_size_is_found_in_its_config(files, arguments, place, project):
    set_up(project, files)
    assert origin_in(project.observe("train.py", *arguments)) == [place]


def test_the_hook_profile_and_fix_take_a_hydra_command(project, monkeypatch):
    runs, real = [], kept_runs.observe
    monkeypatch.setattr(kept_runs, "observe", lambda *arguments: runs.append(1) or real(*arguments))
    command, name = "python train.py model=wide", "conf/model/wide.yaml"
    set_up(project, HYDRA | {"pyproject.toml": f"[[tool.tpulint.targets]]\ncommand = '{command}'"})
    assert origin_in(project.check("--pre-commit", name)) == [f"{name}:3"]
    assert (project.run("profile", "--command", command).status, len(runs)) == (0, 1)
    assert project.run("fix", "--command", command, "--write", "--unsafe").status == 0
    assert (project.root / name).read_bytes() == HYDRA[name].replace(b"1030", b"1024")
    assert not (project.root / "outputs").exists()


def test_an_override_beats_the_file_and_is_not_written(project):
    set_up(project, OMEGACONF)
    command = "train.py decoder.hidden=1030 encoder.hidden=1030"
    result = project.check("--command", command)
    assert origin_in(result) == ["encoder.hidden=1030"]
    assert result.findings("TPU101")[0]["help"].startswith("the command sets it, with `encoder.hidden=1030`")
    fixed = project.run("fix", "--command", command, "--write", "--unsafe")
    assert f"Change the command {command} to train.py decoder.hidden=1030 encoder.hidden=1024" in fixed.out
    assert (project.root / "base.yaml").read_text() == OMEGACONF["base.yaml"]
