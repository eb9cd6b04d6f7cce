import shutil
import subprocess
import textwrap

import pytest

FILES = {
    "layers.py": """
        import jax
        import jax.numpy as jnp


        def attend(x):
            scores = jnp.einsum("bqd,bkd->bqk", x, x)
            return jnp.einsum("bqk,bkd->bqd", jax.nn.softmax(scores), x)


        def feed_forward(x, w):
            hidden = jax.nn.relu(x @ w)
            return hidden @ w.T
    """,
    "sizes.json": """
        {
          "batch": 16,
          "length": 1024,
          "depth": 2,
          "log_every": 10
        }
    """,
    "model.py": """
        import json
        from pathlib import Path

        import jax
        import jax.numpy as jnp

        from layers import attend, feed_forward

        SIZES = json.loads(Path(__file__).with_name("sizes.json").read_text())
        DTYPE = jnp.bfloat16
        RATE = 0.001


        def forward(params, tokens):
            x = params["table"][tokens]
            for _ in range(SIZES["depth"]):
                x = x + attend(x)
                x = x + feed_forward(x, params["w"])
            return x


        def tpulint_targets():
            params = {"table": jnp.ones((1024, 512), DTYPE), "w": jnp.ones((512, 1024), DTYPE)}
            return {"step": (forward, (params, jnp.ones((SIZES["batch"], SIZES["length"]), jnp.int32)))}
    """,
}


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    done = subprocess.run(["git", *identity, *map(str, words)], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


@pytest.fixture
def repo(project, tmp_path_factory, monkeypatch):
    """A repository with one commit. All have one place and cache, so that their base is traced only once."""
    home = tmp_path_factory.getbasetemp() / "diff"
    root = project.root = home / "my repo"
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    monkeypatch.chdir(root)
    monkeypatch.setenv("TPULINT_CACHE_DIR", str(home / "cache"))
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "2026-01-01T00:00:00Z")

    def edit(name, old, new):
        text = (root / name).read_text()
        assert old in text
        (root / name).write_text(text.replace(old, new))

    def commit():
        git(root, "add", "--all")
        git(root, "commit", "--allow-empty", "--message", "change")
        return git(root, "rev-parse", "HEAD")

    project.edit, project.commit = edit, commit
    project.git = lambda *words, folder=root: git(folder, *words)
    project.diff = lambda *words: project.run("diff", "--output-format", "json", *words)
    git(root, "init", "--initial-branch", "main")
    for name, text in FILES.items():
        project.write(name, textwrap.dedent(text).strip() + "\n")
    commit()
    return project
