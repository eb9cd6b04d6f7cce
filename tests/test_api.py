import flax.linen as nn
import jax.numpy as jnp
import pytest

import tpulint


def project(x, w):
    return x @ w  # <b>bold</b>


def test_the_report_points_at_the_users_line(bf16):
    report = tpulint.lint(project, bf16(1024, 300), bf16(300, 1024))
    (finding,) = report.findings
    assert (finding.code, finding.line, finding.column) == ("TPU101", project.__code__.co_firstlineno + 1, 12)
    assert finding.path.endswith("test_api.py")
    assert report.fails()
    assert report.to_dict()["targets"][0]["padded_matmul_flops"] == 2 * 1024 * 384 * 1024
    assert "return x @ w" in str(report)


def test_a_notebook_gets_html_with_the_source_escaped(bf16):
    html = tpulint.lint(project, bf16(1024, 300), bf16(300, 1024))._repr_html_()
    assert "&lt;b&gt;bold&lt;/b&gt;" in html
    assert "<b>" not in html


@pytest.mark.nnx
def test_it_takes_modules_and_real_arrays_and_leaves_them_unchanged():
    from flax import nnx

    model = nnx.Sequential(nnx.Linear(128, 256, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    for module in (model, nn.Dense(256)):
        assert tpulint.lint(module, jnp.ones((8, 128))).targets[0].matmul_flops == 2 * 8 * 128 * 256
    assert model.layers[1].rngs.count[...] == 0


def test_options_apply(bf16):
    arguments = project, bf16(8192, 1152), bf16(1152, 8192)
    assert not tpulint.lint(*arguments).findings
    assert tpulint.lint(*arguments, tpu="trillium").fails()
    assert not tpulint.lint(*arguments, tpu="v6e", ignore=["TPU1"]).findings
    assert not tpulint.lint(*arguments, tpu="v6e", thresholds={"padding-share": 0.3}).fails()


def test_a_call_that_raises_is_a_finding(bf16):
    report = tpulint.lint(project, bf16(8, 3), bf16(4, 8))
    assert [finding.code for finding in report.findings] == ["TPU001"]
    assert report.incomplete


def test_a_bad_option_raises():
    with pytest.raises(tpulint.UsageError, match="Did you mean v5e"):
        tpulint.lint(project, tpu="v5ee")
    with pytest.raises(tpulint.UsageError, match="takes a function"):
        tpulint.lint(3)
