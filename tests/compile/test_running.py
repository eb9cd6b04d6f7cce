"""The cache, and the ways in which the compiler can be missing, hang or crash."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tpulint
from tpulint.compiler import cache
from tpulint.compiler.refusals import refusal_kind
from tpulint.protocol.compiling import Executable, Rejection
from tpulint.session.cache import tidied

MODEL = "def dense(x, w):\n    return x @ w\n"
CALL = "dense(bf16[128, 300], bf16[300, 128])"


def entries():
    return list(Path(os.environ["TPULINT_CACHE_DIR"]).glob(f"*{cache.SUFFIX}"))


def test_a_check_and_a_profile_share_the_cache_at_once(project, libtpu):
    project.model(MODEL)
    commands = ["check", "--output-format", "json"], ["profile", "--html", "page.html"]
    runs = [
        subprocess.Popen(
            [sys.executable, "-m", "tpulint", *words, "model.py", "--compile", "--target", CALL],
            stdout=subprocess.PIPE,
            text=True,
        )
        for words in commands
    ]
    report, profile = (run.communicate()[0] for run in runs)
    (target,) = json.loads(report)["targets"]
    assert target["compiler"]["status"] == "compiled"
    assert ["Figure", "Estimate", "Compiler", "Off", "by"] in [line.split() for line in profile.splitlines()]
    assert "Estimate and compiler on v5e" in (project.root / "page.html").read_text()
    (entry,) = entries()
    assert sorted(path.name for path in project.root.iterdir()) == ["model.py", "page.html"]

    stored = cache.load(entry)
    cache.store(entry, stored._replace(text=stored.text.replace(" = ", " := ")))
    result = project.targets(CALL, options=["--compile"])
    (finding,) = result.findings("TPU004")
    assert "a form that tpulint does not know" in finding["message"]
    assert result.targets[CALL]["peak_bytes"] == target["estimated"]["peak_bytes"]
    assert result.findings("TPU101") and "Compiling" not in result.err

    entry.write_bytes(entry.read_bytes()[:-20])
    result = project.targets(CALL, options=["--compile"])
    assert result.targets[CALL]["compiler"]["cached"] is False
    assert cache.load(entry).peak_bytes == stored.peak_bytes


def test_a_hang_costs_only_that_compile(project, libtpu):
    project.model(MODEL + "def factor(x):\n    return jnp.linalg.svd(x)\n")
    project.write("pyproject.toml", "[tool.tpulint]\ncompile = true\n")
    result = project.targets("factor(f32[1024, 1024])", CALL, options=["--timeout", "8", "--no-cache"])
    slow, quick = result.targets.values()
    assert (slow["status"], slow["compiler"]["status"], quick["compiler"]["status"]) == ("traced", "failed", "compiled")
    (finding,) = result.findings("TPU004")
    assert "after 8 s" in finding["message"] and "--timeout" in finding["help"]
    assert f"Compiling {CALL} for v5e" in result.err
    assert entries() == []


def test_a_crash_keeps_the_estimates(project, libtpu, monkeypatch):
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--no_such_flag=1")
    project.model(MODEL)
    result = project.targets(CALL, options=["--compile"])
    (finding,) = result.findings("TPU004")
    assert "the compiler crashed" in finding["message"] and "no_such_flag" in finding["message"]
    assert result.findings("TPU101") and result.targets[CALL]["peak_bytes"]


@pytest.mark.skipif(bool(importlib.util.find_spec("libtpu")), reason="libtpu is installed")
def test_without_libtpu_it_says_how_to_get_it(project):
    project.model(MODEL)
    project.write("pyproject.toml", "[tool.tpulint]\ncompile = true\n")
    result = project.targets(CALL)
    assert result.status == 2 and "pip install 'tpulint[compile]'" in result.err
    assert project.targets(CALL, options=["--no-compile"]).targets[CALL]["status"] == "traced"


def test_a_chip_with_no_compiler_is_bad_usage(project):
    project.model(MODEL)
    result = project.targets(CALL, options=["--compile", "--tpu", "v1"])
    assert result.status == 2 and "cannot compile for v1" in result.err


def test_the_api_does_not_load_libtpu_into_its_caller():
    with pytest.raises(tpulint.UsageError, match="--compile"):
        tpulint.lint(abs, 1.0, compile=True)


def test_the_cache_never_raises(tmp_path):
    result = Executable("text", 1, 2, 0, 3, None)
    entry = cache.entry_for(str(tmp_path), "program", "v5e")
    assert entry != cache.entry_for(str(tmp_path), "program", "v6e")
    for answer in (Rejection("no"), result):
        cache.store(entry, answer)
        assert cache.load(entry) == answer
    unwritable = cache.entry_for(str(entry / "below a file"), "program")
    tidied(str(unwritable.parent))
    cache.store(unwritable, result)
    assert cache.load(unwritable) is None
    (other := tmp_path / "notes.txt").touch()
    for path in (entry, other):
        os.utime(path, (0, 0))
    tidied(str(tmp_path))
    assert sorted(tmp_path.iterdir()) == [tmp_path / ".tidied", other]


def test_a_script_has_its_calls_compiled_when_it_ends(project, libtpu):
    project.script(
        """
        for _ in range(3):
            step(x)
        one = jax.device_put(np.ones(300, "float32"), jax.devices()[0])
        jax.jit(lambda x: x + one, donate_argnums=0)(jax.jit(lambda: jnp.ones((8, 300)))())
        """
    )
    result = project.observe("--compile", "train.py")
    square, fill, add = (target["compiler"] for target in result.report["targets"])
    assert [(row["line"], row["runs"]) for row in square["matmuls"]] == [(4, 1)]
    assert fill["result_bytes"] == add["donated_bytes"] == 4 * 8 * 384
    assert len(entries()) == 3


def test_a_libtpu_that_cannot_read_this_jax_is_no_fault_of_the_program():
    mismatch = "INTERNAL: Failed to deserialize the Mosaic module: Unsupported version: expected <= 22 but got 23"
    assert [refusal_kind(f"{text} (of type f32)") for text in (mismatch, "Unsupported cast")] == [None, "unsupported"]
