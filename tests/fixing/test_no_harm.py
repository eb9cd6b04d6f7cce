"""`fix --write` leaves a program that runs and gives the same numbers."""

import runpy

CACHED = """
    import functools

    @jax.jit
    def train_step(state, x):
        grads = jax.grad(lambda s: jnp.tanh(x @ s["w"]).sum())(state)
        return jax.tree.map(lambda p, g: p - 0.1 * g, state, grads)

    @functools.cache
    def pretrained():
        return {"w": jnp.ones((8, 8)) * 0.01}

    def train(x):
        state = pretrained()
        for _ in range(3):
            state = train_step(state, x)
        return state
"""
CONFIGURABLE = """
    import flax.linen as nn

    class Net(nn.Module):
        dtype: jnp.dtype = jnp.float32

        @nn.compact
        def __call__(self, x):
            x = nn.Dense(1024, dtype=self.dtype)(x)
            for _ in range(2):
                x = x + nn.gelu(nn.Dense(1024)(x))
            return x

    def exact():
        return float(Net().init_with_output(jax.random.key(0), jnp.ones((2, 1024)))[0].sum())
"""


def test_a_donation_of_state_that_is_used_again_needs_unsafe(project):
    path = project.model(CACHED)
    before = path.read_text()
    words = "fix", "model.py", "--write", "--target", "train_step({'w': f32[16384, 16384]}, f32[128, 16384])"
    out = project.run(*words).out
    assert path.read_text() == before
    assert "Only with --unsafe: `state` at model.py:17 comes from `pretrained` at model.py:15" in out
    assert "--write --unsafe applies 1 unproven edit." in out
    assert "Wrote 1 edit" in project.run(*words, "--unsafe").out
    assert path.read_text() == before.replace("@jax.jit", "@jax.jit(donate_argnums=0)")


def test_a_configurable_dtype_stays_configurable(project):
    path = project.model(CONFIGURABLE)
    text, before = path.read_text(), runpy.run_path(str(path))["exact"]()
    project.run("fix", "model.py", "--write", "--target", "Net(dtype=bf16)(bf16[16384, 1024])")
    assert path.read_text() == text.replace("nn.Dense(1024)", "nn.Dense(1024, dtype=self.dtype)")
    assert runpy.run_path(str(path))["exact"]() == before
