import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tpulint import lint

ARGUMENTS = jax.ShapeDtypeStruct((8,), "float32"), jax.ShapeDtypeStruct((), "int32")


@pytest.mark.parametrize(
    ("function", "form"),
    [
        (lambda x, n: x[x > 0], "jnp.where(mask"),
        (lambda x, n: jnp.nonzero(x), "jnp.nonzero(x, size="),
        (lambda x, n: jnp.where(x > 0), "jnp.nonzero(x, size="),
        (lambda x, n: jnp.unique(x), "jnp.unique(x, size="),
        (lambda x, n: x[:n], "dynamic_slice"),
        (lambda x, n: x.at[n:].set(0), "dynamic_slice"),
        (lambda x, n: jnp.zeros(n), "largest size"),
        (lambda x, n: jnp.arange(n), "largest size"),
        (lambda x, n: jnp.repeat(x, n), "total_repeat_length"),
        (lambda x, n: jnp.bincount(x.astype(int)), "length="),
        (lambda x, n: jax.ops.segment_sum(x, x.astype(int)), "num_segments"),
        (lambda x, n: x if n > 0 else -x, "lax.cond"),
        (lambda x, n: [x for _ in range(n)], "fori_loop"),
        (lambda x, n: x[: n.item()], "keep it an array"),
    ],
)
def test_each_construct_gets_its_fixed_shape_form(function, form):
    (finding,) = lint(function, *ARGUMENTS).findings
    assert (finding.code, finding.severity, finding.line) == ("TPU201", "error", function.__code__.co_firstlineno)
    assert form in finding.help


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x[np.arange(8) > 3],
        lambda x, n: jnp.nonzero(x, size=4),
        lambda x, n: jax.lax.dynamic_slice_in_dim(x, n, 2),
        lambda x, n: x if x.shape[0] > 4 else -x,
        lambda x, n: x + jnp.ones(3),
    ],
)
def test_fixed_shapes_and_other_errors_are_not_tpu201(function):
    assert "TPU201" not in [finding.code for finding in lint(function, *ARGUMENTS).findings]


def test_varying_dimensions_count_compiles_and_get_buckets(project):
    project.model("def add(a, b):\n    return a.sum() + b.sum()")
    calls = ["add(f32[8, 17:512], f32[17:512])", "add(f32[1:10], f32[1:20])", "add(f32[128:512:128], f32[4:4])"]
    found = {finding["target"]: finding for finding in project.targets(*calls).findings("TPU202")}
    assert [(found[call]["cost"]["compiles"], found[call]["severity"]) for call in calls] == [
        (496, "warning"),
        (200, "warning"),
        (4, "note"),
    ]
    (dimension,) = found[calls[0]]["cost"]["dimensions"]
    sizes = range(17, 513)
    assert dimension["buckets"] == list(range(64, 513, 64))
    assert dimension["padding"] == pytest.approx(1 - sum(sizes) / sum(-(-size // 64) * 64 for size in sizes))
    assert found[calls[1]]["cost"]["bucketed_compiles"] <= 8
