"""A file's definitions load, and its job does not run."""

import socket

import pytest

ONE = 2 * 128**3
CALL = "f(f32[128, 128])"


def flops(result):
    return [target["reason"] or target["matmul_flops"] for target in result.targets.values()]


def test_only_the_statements_that_the_model_needs_are_run(project):
    project.model("""
        import os, sys
        input = 64
        SIZES = {}
        for name in ("a", "b"):
            SIZES[name] = input
        input *= 2
        SIZES["a"] += int(jnp.sqrt(4096))
        TABLE = jnp.array([3, 1])
        os._exit(1)
        def f(x):
            return x @ jnp.ones((input, SIZES["a"] * int(TABLE.tolist()[1])))
        data = os._exit(2)
        def train():
            return data
        while True:
            pass
        sys.exit(train())
    """)
    assert flops(project.targets(CALL)) == [ONE]


def test_jax_settings_hold_for_their_file_only(project):
    body = "@jax.jit\ndef f(x):\n    return x.astype(float) * 2\nf(jnp.ones((128, 128), float))"
    project.model(f"jax.config.update('jax_enable_x64', True)\n{body}", "a.py")
    project.write("b.py", f"import os\nos.environ['JAX_ENABLE_X64'] = '1'\nimport jax, jax.numpy as jnp\n{body}")
    for name in "cde":
        project.model(body, f"{name}.py")
    assert [target["argument_bytes"] // 128**2 for target in project.check().report["targets"]] == [8, 8, 4, 4, 4]


def test_a_jax_setting_may_be_given_by_keyword(project):
    project.model("jax.config.update('jax_enable_x64', val=True)\ndef f(x):\n    return x * 2")
    assert project.targets("f(f64[128, 128])").report["targets"][0]["argument_bytes"] == 8 * 128**2


def test_annotations_are_postponed_after_other_future_imports(project):
    futures = ("absolute_import", "division", "print_function", "annotations")
    header = "".join(f"from __future__ import {name}\n" for name in futures)
    project.write("model.py", f"{header}def f(x: OnlyForTypeCheckers):\n    return x @ x")
    assert flops(project.targets(CALL)) == [ONE]


def test_flags_and_arguments_take_their_defaults(project):
    project.model("""
        import argparse
        from absl import flags
        flags.DEFINE_integer("half", 64, "")
        parser = argparse.ArgumentParser()
        parser.add_argument("--data", required=True)
        parser.add_argument("--factor", type=int, default=2)
        parser.add_mutually_exclusive_group(required=True).add_argument("--resume")
        args = parser.parse_args()
        def f(x):
            return x @ jnp.ones((128, flags.FLAGS.half * args.factor))
    """)
    assert flops(project.targets(CALL)) == [ONE]


@pytest.mark.parametrize(
    ("model", "line"),
    [
        ("net/model.py", "from sizes import WIDTH"),
        ("src/net/deep/model.py", "from ..sizes import WIDTH"),
        ("src/net/deep/model.py", "from net.sizes import *"),
    ],
)
def test_the_import_root_is_found(project, model, line):
    project.write("net/sizes.py" if model.startswith("net") else "src/net/sizes.py", "WIDTH = 2**7\nexit(3)")
    project.write("src/net/__init__.py", "from .broken import thing")
    project.write("src/net/broken.py", "from jax import removed_long_ago as thing")
    project.model(f"{line}\ndef f(x):\n    return x @ jnp.ones((128, WIDTH))", model)
    assert flops(project.targets(CALL, file=model)) == [ONE]


def test_a_missing_package_is_stood_in_for_until_the_model_uses_it(project):
    project.model("""
        import absent_library.data as data
        from absent_library import Base, decorate, __version__
        try:
            import absent_kernels
        except ImportError:
            absent_kernels = None
        class Dataset(Base, name="x"):
            items: data.Items | None = None
        @decorate(fast=True)
        def f(x):
            assert absent_kernels is None
            return x @ x
        def g(x):
            return data.normalise(x)
    """)
    result = project.targets(CALL, "g(f32[8])")
    assert flops(result)[0] == ONE
    assert "No module named 'absent_library'" in flops(result)[1]
    assert result.findings("TPU001")[0]["line"] == 16
    assert [remark["text"] for remark in result.report["remarks"]] == ["absent_library"]


def test_code_takes_its_tpu_branches(project):
    project.model("""
        def f(x):
            device = jax.devices("tpu")[0]
            assert (jax.default_backend(), device.platform, device.device_kind) == ("tpu", "tpu", "TPU v6 lite")
            return x @ x
    """)
    assert flops(project.targets(CALL, options=("--tpu", "v6e"))) == [ONE]


def test_pythons_guard_refuses_side_effects_and_names_the_line(project, monkeypatch):
    monkeypatch.setenv("TPULINT_GUARD", "python")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        project.write("keep.txt", "kept")
        project.model(f"""
            import os, socket, subprocess, tempfile
            def connect(): socket.socket().connect(("127.0.0.1", {listener.getsockname()[1]}))
            def spawn(): subprocess.run(["touch", "spawned"])
            def write(): open("keep.txt", "w")
            def remove(): os.remove("keep.txt")
            def scratch():
                with tempfile.TemporaryDirectory() as folder, open(folder + "/cache", "w") as file:
                    file.write(open("keep.txt").read())
        """)
        result = project.targets("scratch()", "connect()", "spawn()", "write()", "remove()")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    messages = {finding["line"]: finding["message"] for finding in result.findings("TPU001")}
    assert ("over the network" in messages[4], "start a process" in messages[5]) == (True, True)
    assert (project.root / "keep.txt").read_text() == "kept"
    assert result.targets["scratch()"]["status"] == "traced"
    assert sorted(path.name for path in project.root.iterdir()) == ["keep.txt", "model.py"]
    assert (project.root / "keep.txt").read_text() == "kept"


def test_set_up_calls_have_their_effects_but_do_not_run_their_jobs(project):
    project.model("""
        import os, types
        class Config:
            rows = 1
            def finish(self):
                self.rows = 64
        config, DEPTH = Config(), 1
        def widen(settings):
            settings.rows *= 2
            os._exit(1)
        def setup():
            global DEPTH
            jax.config.update("jax_enable_x64", True)
            DEPTH += 2
            os._exit(2)
        config.finish()
        widen(config)
        setup()
        def f(x):
            assert jnp.ones((), float).dtype == "float64"
            return x @ jnp.ones((128, config.rows * DEPTH))
    """)
    assert flops(project.targets(CALL)) == [3 * ONE]


def test_large_numpy_weights_are_not_allocated(project):
    project.model("""
        import numpy as np
        rng = np.random.default_rng(0)
        weights = [0.1 * np.random.randn(128, 2**33), rng.normal(size=(128, 2**33)).astype("float32")]
        def f(x):
            assert np.random.RandomState(0).randn(3).sum() > 0
            return [x @ w for w in weights]
    """)
    assert flops(project.targets(CALL)) == [2 * 2 * 128 * 128 * 2**33]


def test_a_numpy_draw_with_no_size_is_a_number(project):
    project.model("""
        import numpy as np
        def f(x):
            assert type(np.random.uniform(0, 1, None)) is type(np.random.default_rng(0).random(None)) is float
            return x @ x
    """)
    assert flops(project.targets(CALL)) == [ONE]


def test_a_librarys_function_is_not_taken_for_a_method_that_builds_it_up(project):
    project.model("import os\nos.remove('missing')\ndef f(x):\n    assert os.sep\n    return x @ x")
    assert flops(project.targets(CALL)) == [ONE]


def test_a_library_that_answers_a_missing_package_with_its_own_error_is_stood_in_for(
    project, tmp_path_factory, monkeypatch
):
    library = tmp_path_factory.mktemp("environment") / "site-packages" / "saver"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text("")
    (library / "disk.py").write_text(
        "try:\n  import absent_codec\nexcept ImportError as e:\n  raise ImportError('no') from e"
    )
    monkeypatch.setenv("PYTHONPATH", str(library.parent))
    project.model("from saver import disk\ndef f(x):\n    return x @ x\n")
    result = project.targets("f(f32[128, 128])")
    assert (result.status, [remark["text"] for remark in result.report["remarks"]]) == (0, ["absent_codec"])


HOOK = """
        def tpulint_targets():
            return {"f": (jnp.dot, (jnp.ones((128, 128)), jnp.ones((128, WIDTH))))}
"""


def test_a_file_that_declares_its_targets_is_run_in_full_and_in_order(project):
    project.write("configs/large.py", "WIDTH = 32\n")
    project.model(
        """
        import contextlib, importlib.util
        spec = importlib.util.spec_from_file_location("config", "configs/large.py")
        config = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(config)
        WIDTH = getattr(config, "WIDTH", 1)
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: globals().update(WIDTH=2 * WIDTH))
        WIDTH = WIDTH * jnp.ones(2).shape[0]
        for _ in range(3):
            HUGE = jax.random.normal(jax.random.key(0), (2**20, 2**20))
        if __name__ == "__main__":
            raise SystemExit(3)
"""
        + HOOK
    )
    assert flops(project.check("model.py")) == [ONE]


def test_a_statement_that_fails_in_such_a_file_is_not_passed_over(project):
    project.model("        WIDTH = 128\n        open('absent.json')" + HOOK)
    result = project.check()
    assert (result.status, result.alarms) == (2, [("TPU001", 4)])
