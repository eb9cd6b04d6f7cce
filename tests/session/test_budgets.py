import pytest

MODEL = "def mlp(x, w):\n    return jax.nn.relu(x @ w) @ w.T\n"
TARGET = "[[tool.tpulint.targets]]\nfile = 'model.py'\ncall = 'mlp(bf16[{rows}, 1024], bf16[1024, 4096])'\n{extra}\n"
TIGHT = "budget = { seconds = 1e-5, peak-gib = 0.001, mfu = 0.999 }"


def breaches(result):
    return sorted((each["target"].partition("(")[0], each["cost"]["budget"]) for each in result.findings("TPU006"))


def test_each_key_is_held_against_its_own_target_and_an_edit_of_the_budget_counts(project):
    project.model(MODEL)
    others = TARGET.format(rows=8192, extra="name = 'free'")
    project.write("pyproject.toml", TARGET.format(rows=4096, extra=TIGHT) + others)
    result = project.check()
    assert (result.status, breaches(result)) == (1, [("mlp", "mfu"), ("mlp", "peak-gib"), ("mlp", "seconds")])
    target = result.report["targets"][0]
    enough = f"budget = {{ seconds = {target['seconds']}, peak-gib = {target['peak_bytes'] / 2**30}, mfu = 0.1 }}"
    project.write("pyproject.toml", TARGET.format(rows=4096, extra=enough) + others)
    assert project.check().status == 0


def test_a_files_budget_is_for_its_hook_and_its_own_chip(project):
    project.model(MODEL + "def tpulint_targets():\n    return {'a': (mlp, (jnp.ones((1024, 1024)),) * 2)}\n")
    project.write("pyproject.toml", "[[tool.tpulint.targets]]\nfile = 'model.py'\ntpu = 'v6e'\nbudget.seconds = 1e-6")
    assert (breaches(project.check()), breaches(project.check("--tpu", "v4"))) == ([("a", "seconds")], [])


def test_of_a_command_only_the_step_answers_for_time(project):
    init = "w = jax.jit(lambda key: jax.random.normal(key, (1024, 1024)))(jax.random.key(0))\n"
    project.model(init + MODEL + "for _ in range(3):\n    jax.jit(mlp)(w, w)\n", "train.py")
    project.write("pyproject.toml", f"[[tool.tpulint.targets]]\ncommand = 'python train.py'\n{TIGHT}")
    expected = [("<lambda>", "peak-gib"), ("mlp", "mfu"), ("mlp", "peak-gib"), ("mlp", "seconds")]
    assert breaches(project.check()) == breaches(project.observe("train.py")) == expected


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("budget = { second = 1 }", "Did you mean seconds?"),
        ("budget = { mfu = 40 }", "a share from 0 to 1"),
        ("budget = { peak-gib = 0 }", "more than 0 GiB"),
        ("budget = 1.2", "a budget such as"),
        ("budget = {}", "a budget is empty"),
        ("[tool.tpulint]\nmax-slowdown = '5%'", "0.05 for 5%"),
        ("[[tool.tpulint.accept]]\nslowdown = 0.2", "a 'reason'"),
    ],
)
def test_a_bad_setting_is_named(project, setting, words):
    project.write("pyproject.toml", TARGET.format(rows=8, extra=setting))
    result = project.check()
    assert (result.status, words in result.err) == (2, True)
