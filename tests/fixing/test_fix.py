import pytest

ATTENTION = """
    import flax.linen as nn

    class Model(nn.Module):
        width: int = 600  # café
        heads: int = 6
        classes: int = 10

        @nn.compact
        def __call__(self, x):
            assert self.width % self.heads == 0, "heads must divide the width"
            h = nn.Dense(self.width)(nn.relu(nn.Dense(self.width)(x)))
            return nn.Dense(self.classes)(nn.Dense(2048)(nn.Dense(int(8 / 3 * 1024))(h)))

    def tpulint_targets():
        return {"model": (Model(), (jnp.zeros((32768, 1024)),))}
"""
TRAINING = """
    import flax.linen as nn
    import numpy as np

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):  # tpulint: ignore[TPU305] no longer needed
            x = x + nn.Dense(128, dtype=jnp.bfloat16)(x) / np.sqrt(64)
            x = x + nn.Dense(
                128,  # wide
            )(x)
            return (x @ x[:128].T).sum() + self.param("table", nn.initializers.zeros, (65536, 128)).sum()

    @jax.jit
    def step(params, x):
        return jax.tree.map(jnp.subtract, params, jax.grad(lambda p: Model().apply(p, x).sum())(params))

    x = jnp.ones((2**20, 128), jnp.bfloat16)
    params = Model().init(jax.random.key(0), x)
    for _ in range(3):
        params = step(params, x)
"""


def test_a_resize_is_shown_then_written_only_when_unsafe_and_then_there_is_no_more(project):
    path = project.model(ATTENTION)
    before = b"# coding: latin-1\r\n" + path.read_text().replace("\n", "\r\n").encode("latin-1")
    path.write_bytes(before)
    shown = project.run("fix", "model.py", "--write")
    assert (shown.status, path.read_bytes()) == (0, before)
    for words in ("512  not possible: AssertionError: heads must", "+    width: int = 384", "checkpoints", "--unsafe"):
        assert words in shown.out
    project.run("fix", "model.py", "--write", "--unsafe")
    assert path.read_bytes() == before.replace(b"600", b"384").replace(b"* 1024))", b"* 1024) // 128 * 128)")
    assert "Nothing to fix in 1 traced model" in project.run("fix", "model.py").out


def test_the_mechanical_edits(project):
    path = project.model(TRAINING)
    expected = (
        path.read_text()
        .replace("  # tpulint: ignore[TPU305] no longer needed", "")
        .replace("np.sqrt(64)", "float(np.sqrt(64))")
        .replace("# wide\n", "# wide\n            dtype=jnp.bfloat16,\n")
        .replace("@jax.jit", "@jax.jit(donate_argnums=0)")
    )
    result = project.run("fix", "model.py", "--write")
    assert (path.read_text(), "Wrote 4 edits to model.py" in result.out) == (expected, True)


def test_a_size_in_the_target_is_priced_and_one_that_the_data_fixes_is_left(project):
    project.model("def mlp(x, w1, w2):\n    return jax.nn.relu(x @ w1) @ w2\n")
    out = project.run("fix", "model.py", "--target", "mlp(bf16[8192, 784], bf16[784, 1100], bf16[1100, 1024])").out
    assert "to mlp(bf16[8192, 784], bf16[784, 1024], bf16[1024, 1024])" in out
    assert "The data fixes it, so it is not resized" in out


def test_nothing_outside_the_project_is_edited(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("shared") / "sizes.py"
    outside.write_text("HIDDEN = 1100\n")
    project.write("pyproject.toml", "[tool.tpulint]\n")
    (project.root / "sizes.py").symlink_to(outside)
    project.model("from sizes import HIDDEN\nw = jnp.zeros((4096, HIDDEN))\ndef f(x):\n    return x @ w @ w.T\n")
    result = project.run("fix", "model.py", "--target", "f(f32[4096, 4096])", "--write", "--unsafe")
    assert ("is outside the project" in result.out, outside.read_text()) == (True, "HIDDEN = 1100\n")


@pytest.mark.parametrize(
    ("code", "words"), [("def f(:\n", "syntax error"), ("def g(x):\n    return x\n", "defines no 'f'")]
)
def test_a_file_that_cannot_be_traced_is_not_called_fixed(code, words, project):
    project.model(code)
    result = project.run("fix", "model.py", "--target", "f(f32[8])")
    assert (result.status, words in result.err) == (2, True)
