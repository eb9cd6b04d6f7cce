"""`--write-baseline` drops what was mended, and keeps what could not be checked."""

import json

import pytest

LAYERS = """
    def mlp(x, w):
        return x @ w @ w.T
"""
MODEL = """
    from layers import mlp

    @jax.jit
    def forward(x, w):
        return mlp(x, w)

    if __name__ == "__main__":
        forward(jnp.ones((4096, 4096), "bfloat16"), jnp.ones((4096, 1030), "bfloat16"))
"""
SCRIPT = """
    for n in range(1, 4):
        step(x)
    for n in range(1, 20):
        step(np.ones((n, n), "float32"))
"""


def rewrite(project, *words):
    project.run(*words[:1], "--write-baseline=tpulint-baseline.json", *words[1:])
    entries = json.loads((project.root / "tpulint-baseline.json").read_text())["findings"]
    return [entry for entry in entries if not entry["code"].startswith("TPU0")]


def as_first_release(project):
    path = project.root / "tpulint-baseline.json"
    entries = json.loads(path.read_text())["findings"]
    entries = [{key: value for key, value in entry.items() if key != "found_by"} for entry in entries]
    path.write_text(json.dumps({"version": 1, "findings": entries}))
    return entries


@pytest.mark.parametrize("is_old", [False, True])
def test_an_entry_stays_until_its_target_is_checked_again(is_old, project):
    project.model(LAYERS, "layers.py")
    good = project.model(MODEL).read_text()
    stored = rewrite(project, ".")
    stored = as_first_release(project) if is_old else stored
    assert [entry["code"] for entry in stored] == ["TPU101"]
    for broken in (
        good.replace("mlp(x, w)", "mlp(x, w).split(2)"),
        good.replace("import mlp", "import mpl"),
        good + "def f(:\n",
        good.encode() + b"# \xff\n",
    ):
        project.write("model.py", broken)
        assert rewrite(project, ".") == stored, broken
    project.write("model.py", good.replace("1030", "1024"))
    project.write("unrelated.py", "def f(:\n")
    assert rewrite(project, ".") == []


def test_an_entry_in_a_shared_file_stays_when_its_target_is_left_out_and_goes_with_it(project):
    project.model(LAYERS.replace("x, w):", "x):\n        w = jnp.ones((4096, 1030), 'bfloat16')"), "layers.py")
    model = project.model(MODEL.replace("mlp(x, w)", "mlp(x)"))
    stored = rewrite(project, ".")
    assert [(entry["path"], entry["found_by"]) for entry in stored] == [
        ("layers.py", ["trace::model.py::v5e::forward"])
    ]
    assert rewrite(project, "layers.py") == stored
    model.write_text(model.read_text().replace("mlp(x)", "mlp(x).split(2)"))
    assert rewrite(project, ".") == stored
    model.unlink()
    assert rewrite(project, ".") == []


def test_what_a_run_found_stays_until_a_run_gets_as_far(project):
    project.script(SCRIPT)
    stored = rewrite(project, "run", "train.py")
    assert any(entry["found_by"] == ["run::train.py::v5e"] for entry in stored)
    assert rewrite(project, "run", "--steps", "2", "train.py") == stored
    assert rewrite(project, ".") == stored
    project.script(SCRIPT.replace("(n, n)", "(128, 128)"))
    assert rewrite(project, "run", "train.py") == []


@pytest.mark.parametrize("options", [["--train"], ["--tpu", "v6e"]])
def test_what_training_or_another_chip_found_outlasts_a_plain_run(options, project):
    project.write("layers.py", LAYERS)
    project.model(MODEL)
    assert rewrite(project, "check", *options)
    rewrite(project, "check")
    assert project.run("check", "--baseline", "tpulint-baseline.json", *options).status == 0
