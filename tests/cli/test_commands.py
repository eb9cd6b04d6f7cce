import tomllib

from tpulint.hardware.chips import CHIPS
from tpulint.rules import all_rules

MODEL = """
    import flax.linen as nn
    class Mlp(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(256)(nn.Dense(300)(x))
    class Broken(nn.Module):
        def __call__(self, x):
            raise ValueError("a\\nb")
"""


def test_rule_lists_the_rules_and_shows_a_page_by_code_or_name(project):
    assert [line.split()[0] for line in project.run("rule").out.splitlines()] == [rule.code for rule in all_rules()]
    assert project.run("rule", "tpu301").out == project.run("rule", "starved-mxu").out != ""


def test_chips_shows_figures_with_their_source(project):
    table = project.run("chips").out
    assert all(f"\n{chip.name} " in table for chip in CHIPS)
    assert "get_tpu_info_for_chip" in table
    assert ["MXU", "width", "256", "JAX"] in [line.split()[:4] for line in project.run("chips", "v6e").out.split("\n")]


def test_init_only_appends_and_its_targets_give_the_same_findings(project):
    project.model(MODEL, "net/model.py")
    before = b"# ours\r\n[project]\r\nname   = 'net'  # aligned"
    file = project.write("pyproject.toml", before)
    discovered = project.check()
    assert project.run("init").status == 0
    after = file.read_bytes()
    assert after.startswith(before + b"\r\n")
    assert b"\n" not in after.replace(b"\r\n", b"")
    assert b"# Guessed, so check: x=f32[256, 768]" in after
    assert b'# call = "Broken()' in after
    assert tomllib.loads(after.decode())["tool"]["tpulint"] == {
        "version": 1,
        "targets": [{"file": "net/model.py", "name": "Mlp", "call": "Mlp()(f32[256, 768])"}],
    }
    declared = project.check()
    assert (declared.targets["Mlp"]["origin"], declared.alarms) == ("declared", discovered.alarms)
    assert "unchanged" in project.run("init").out
    assert file.read_bytes() == after


def test_init_leaves_a_file_alone_that_it_cannot_extend(project):
    project.model(MODEL)
    file = project.write("pyproject.toml", "[project\n")
    result = project.run("init")
    assert (result.status, "cannot add to pyproject.toml" in result.err) == (2, True)
    assert file.read_text() == "[project\n"


SIZED = """
    import flax.linen as nn
    class Mlp(nn.Module):
        width: int
        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.width)(x)
    class Head(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(128)(x)
    if __name__ == "__main__":
        Mlp(width={width}).init(jax.random.key(0), jnp.ones((8192, 1024)))
"""


def test_init_copies_only_guesses_and_the_rest_follows_the_code(project):
    project.model(SIZED.format(width=256))
    project.run("init")
    assert tomllib.loads((project.root / "pyproject.toml").read_text())["tool"]["tpulint"]["targets"] == [
        {"file": "model.py"},
        {"file": "model.py", "name": "Head", "call": "Head()(f32[256, 768])"},
    ]
    project.model(SIZED.format(width=300))
    targets = project.check().report["targets"]
    assert [(each["name"], each["origin"]) for each in targets] == [("Head", "declared"), ("Mlp", "discovered")]
    assert "width=300" in targets[1]["call"]
    assert "unchanged" in project.run("init").out
