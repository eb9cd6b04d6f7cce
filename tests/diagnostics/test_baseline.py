"""A baseline goes on accepting the same code when another tpulint prices, grades or merges its findings otherwise."""

import json

import pytest

MODEL = """
    def sample(w, hidden, rows):
        return jnp.sort(hidden @ w, axis=-1)[:, -40:], rows @ rows
"""
CALL = "sample(bf16[256, 131072], bf16[{}, 256], bf16[{size}, {size}])"


@pytest.fixture
def rerun(project):
    """Writes a baseline, changes it as if another tpulint had written it, and gives what it lets through."""

    def run(change, rows=256, size=8, graded_by="another"):
        def lint(rows, *options):
            target = (
                f"[[tool.tpulint.targets]]\nfile = 'model.py'\nname = 'sample'\ncall = '{CALL.format(rows, size=size)}'"
            )
            project.write("pyproject.toml", target)
            return project.check("--select", "TPU3", *options)

        project.model(MODEL)
        lint(256, "--write-baseline", "base.json")
        stored = json.loads((project.root / "base.json").read_text())
        stored["findings"] = change(stored["findings"])
        if graded_by is None:
            del stored["graded_by"], stored["programs"]
        elif graded_by != "this":
            stored["graded_by"] = graded_by
        project.write("base.json", json.dumps(stored))
        return [(finding["code"], finding["severity"]) for finding in lint(rows, "--baseline", "base.json").findings()]

    return run


def cheaper(entries):
    return [entry | {"cost": entry["cost"] / 2} for entry in entries]


def milder(entries):
    return [entry | {"severity": "note"} for entry in entries]


def merged_away(entries):
    return [entry | {"code": "TPU301"} for entry in entries]


@pytest.mark.parametrize("change", [cheaper, milder, merged_away])
def test_the_same_program_is_accepted_and_a_changed_one_is_not(change, rerun):
    assert rerun(change) == []
    assert rerun(change, rows=512) == rerun(change, graded_by="this") == [("TPU307", "warning")]


def test_the_first_release_accepts_a_graver_finding_of_the_same_cost_but_not_a_costlier_one(rerun):
    assert rerun(milder, graded_by=None) == []
    assert rerun(cheaper, graded_by=None) == rerun(lambda _: [], graded_by=None) == [("TPU307", "warning")]


def test_what_the_first_release_did_not_list_does_not_fail_its_baseline(rerun):
    """Beside this matmul the sort takes 2.5% of the step: a warning now, and under a third of `step-share`."""
    assert rerun(lambda _: [], size=20480, graded_by="this") == [("TPU307", "warning")]
    assert rerun(lambda _: [], size=20480, graded_by=None) == []


@pytest.mark.parametrize("edit", [("donate_argnums=0", ""), ("precision=None", "precision='highest'")])
def test_a_regression_that_moves_no_more_bytes_fails_a_baseline_of_another_tpulint(edit, project):
    model = project.model("""
        def update(w, x):
            return w - jax.grad(lambda w: jnp.tanh(jnp.dot(x, w, precision=None)).sum())(w)
        step = jax.jit(update, donate_argnums=0)
    """)
    call = "step(f32[32768, 32768], f32[1024, 32768])"
    project.targets(call, options=["--write-baseline"])
    file = project.root / "tpulint-baseline.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"graded_by": "another"}))
    assert project.targets(call, options=["--baseline", file]).status == 0
    model.write_text(model.read_text().replace(*edit))
    assert project.targets(call, options=["--baseline", file]).status == 1
