"""Exit 0 means that the models were checked."""

import pytest

BROKEN = """
    import flax.linen as nn
    class Mlp(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(256)(x).split(2)
"""
SOUND = BROKEN.replace(".split(2)", "")
STEP = """
    @jax.jit
    def train_step(w, x):
        return w - jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
"""
WEIGHTS = "    w = jax.jit(lambda key: jax.random.normal(key, (256, 256)))(jax.random.key(0))\n"


def verdict(result):
    return result.status, len(result.findings("TPU005"))


@pytest.mark.parametrize(
    "script",
    [
        STEP + WEIGHTS + "    raise SystemExit(0)",
        SOUND + "    jax.jit(Mlp().init)(jax.random.key(0), jnp.ones((256, 256)))",
        SOUND + "    jax.jit(Mlp().init_with_output)(jax.random.key(0), jnp.ones((256, 256)))",
        STEP + "    scale = jax.jit(lambda x: x / 255)\n    for _ in range(3): scale(jnp.ones((256, 256)))",
        STEP + "    jax.jit(lambda x: jax.image.resize(x, (64, 64), 'linear'))(jnp.ones((256, 256)))",
    ],
    ids=["weights", "flax init", "init with output", "scaling", "resizing"],
)
def test_a_run_that_reaches_no_step_fails(script, project):
    project.model(script, "train.py")
    assert verdict(project.observe("--select", "TPU0", "train.py")) == (1, 1)


@pytest.mark.parametrize(
    "script",
    [
        STEP + WEIGHTS + "    jax.jit(lambda w, x: x @ w)(w, w)",
        WEIGHTS + "    relax = jax.jit(lambda w: w + jnp.roll(w, 1))\n    for _ in range(3): w = relax(w)",
        "jax.jit(lambda x: jnp.sort(x))(jnp.ones((256, 256)))",
    ],
    ids=["inference", "simulation", "one sort"],
)
def test_a_run_that_does_its_work_passes(script, project):
    project.model(script, "train.py")
    assert verdict(project.observe("--select", "TPU0", "train.py")) == (0, 0)


def test_a_folder_with_no_traced_model_fails_until_the_team_opts_out(project):
    project.model(BROKEN, "net/model.py")
    fresh = project.check()
    assert (verdict(fresh), project.check().out) == ((1, 1), fresh.out)
    assert project.check("--fail-on", "error").status == 1
    for options in (["--exit-zero"], ["--no-trace"], ["--pre-commit", "net/model.py"]):
        assert project.check(*options).status == 0
    for setting in ("ignore = ['TPU005']", "severity = { TPU005 = 'note' }", "ignore = ['TPU001']"):
        project.write("pyproject.toml", f"[tool.tpulint]\n{setting}")
        assert project.check().status == 0


def test_each_named_folder_needs_a_traced_model_if_it_has_any(project):
    project.model(BROKEN, "old/model.py")
    project.model(SOUND, "new/model.py")
    project.write("tools/util.py", "import jax\n")
    assert [verdict(project.check(*paths)) for paths in (["."], ["tools"], ["old", "new"])] == [(0, 0), (0, 0), (1, 1)]


def test_a_baseline_accepts_it_only_if_it_was_written_so(project):
    project.model(BROKEN)
    sound = project.model(SOUND, "other.py")
    project.run("--write-baseline", "known.json")
    sound.unlink()
    assert verdict(project.check("--baseline", "known.json")) == (1, 1)
    project.run("--write-baseline", "known.json")
    assert verdict(project.check("--baseline", "known.json")) == (0, 0)


@pytest.mark.parametrize(("then", "status"), [("jax.jit(jax.grad(lambda x: step(x).sum()))(x)", 1), ("pass", 0)])
def test_a_run_stopped_after_one_forward_pass_fails_if_it_would_have_trained(then, status, project):
    project.write("tensorstore.py", "def open(path): pass\n")
    project.script(f"import tensorstore\nstep(x)\ntensorstore.open('gs://bucket/0')\n{then}\n")
    result = project.observe("train.py")
    assert (result.status, len(result.findings("TPU005"))) == (status, status)


def test_a_model_whose_base_class_is_not_installed_is_no_pass(project):
    project.model("""
        from ourlib import Base
        class Net(Base):
            def __call__(self, x):
                return jnp.dot(x, self.w)
    """)
    (finding,) = project.check(".").findings("TPU005")
    assert "needs ourlib" in finding["message"]


def test_a_listed_file_that_cannot_be_traced_is_trouble_and_enters_no_baseline(project):
    project.write("pyproject.toml", "[[tool.tpulint.targets]]\nfile = 'model.py'\n")
    project.model("jax.jit(lambda x: x.split(2) @ x)(jnp.ones((128, 128)))\n")
    assert project.run("--write-baseline").status == 2
    assert not (project.root / "tpulint-baseline.json").exists()
