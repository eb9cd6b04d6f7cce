"""How a run starts and ends."""

import json
import signal
import socket
import subprocess
import sys

import pytest

RAGGED = """
    for rows in (128, 128, 100):
        step(x[:rows, :rows])
"""


def stop_of(report):
    return next((remark["text"] for remark in report["remarks"] if remark["kind"] == "stopped"), None)


def test_the_script_gets_its_arguments_and_the_traced_rules_see_its_shapes(project):
    project.write("layers.py", "def dense(w, x):\n    return x @ w\n")
    project.script("""
        import argparse, layers
        parser = argparse.ArgumentParser()
        parser.add_argument("--steps", type=int)
        parser.add_argument("-v", type=int)
        options = parser.parse_args()
        for _ in range(options.steps):
            jax.jit(layers.dense)(jnp.ones((options.v, 4096)), jnp.ones((4096, options.v)))
    """)
    result = project.observe("train.py", "--steps", "3", "-v", "1030")
    target = result.targets["dense"]
    assert (target["origin"], target["calls"], target["compiles"]) == ("observed", 3, 1)
    assert target["matmul_flops"] == 2 * 4096 * 1030 * 4096
    assert [(f["path"], f["line"], f["severity"]) for f in result.findings("TPU101")] == [("layers.py", 2, "warning")]


def test_pytest_runs_and_its_tests_do_not_count_as_one_loop(project):
    project.script(
        """
        import pytest
        @pytest.mark.parametrize("size", [3, 5, 7])
        def test_sizes(size):
            assert step(x[:size, :size]).shape == (size, size)
        def test_ragged():
            for rows in (128, 128, 100):
                step(x[:rows, :rows])
        def test_values():
            assert step(x)[0, 0] == 128
        """,
        "test_model.py",
    )
    result = project.observe("--select", "TPU2", "-m", "pytest", "-q")
    assert result.alarms == [("TPU202", 11)]
    assert "tests failed" in [remark["kind"] for remark in result.report["remarks"]]
    assert sorted(path.name for path in project.root.iterdir()) == ["test_model.py"]


def test_a_crash_keeps_the_report_so_far(project):
    project.script(RAGGED + "    raise KeyError('lost')")
    result = project.observe("--select", "TPU2", "train.py")
    assert (result.status, sorted(result.alarms)) == (2, [("TPU001", 7), ("TPU202", 6)])
    assert "KeyError: 'lost'" in result.findings("TPU001")[0]["message"]


def test_a_script_that_jits_nothing_is_not_clean(project):
    project.script("jnp.dot(x, x)")
    result = project.observe("train.py")
    assert result.status == 2
    assert "it called no jitted function" in result.findings("TPU001")[0]["message"]


def test_the_script_s_own_usage_error_is_shown(project):
    project.script("import argparse\nargparse.ArgumentParser().parse_args()")
    (finding,) = project.observe("train.py", "--wrong").findings()
    assert "unrecognized arguments: --wrong" in finding["message"]


def test_a_faked_value_is_named_and_execute_computes_it(project):
    project.script("assert step(x)[0, 0] == 128")
    faked = project.observe("train.py")
    assert "--execute" in faked.findings("TPU001")[0]["help"]
    assert [remark["text"] for remark in faked.report["remarks"]] == ["train.py:5"]
    executed = project.observe("--execute", "train.py")
    assert (executed.status, executed.report["remarks"]) == (0, [])


def test_an_endless_loop_stops_by_itself_or_at_steps(project):
    project.script("while True:\n    step(x)")
    assert "nothing new" in stop_of(project.observe("train.py").report)
    result = project.observe("--steps", "7", "train.py")
    assert (result.status, result.targets["<lambda>"]["calls"]) == (0, 7)


def test_a_timeout_says_where_the_script_was(project):
    project.script(RAGGED + "    import time; time.sleep(600)")
    result = project.observe("--select", "TPU2", "--timeout", "8", "train.py")
    assert (result.status, result.alarms) == (1, [("TPU202", 6)])
    assert stop_of(result.report).startswith("after 8 s (--timeout) (train.py:7")


def test_ctrl_c_gives_the_report_so_far(project):
    with socket.create_server(("127.0.0.1", 0)) as ready:
        ready.settimeout(120)
        project.script(RAGGED + f"    import socket; socket.create_connection({ready.getsockname()}).recv(1)")
        command = ["run", "--allow-network", "--select", "TPU2", "--output-format", "json", "train.py"]
        process = subprocess.Popen(
            [sys.executable, "-m", "tpulint", *command],
            stdout=subprocess.PIPE,
        )
        with ready.accept()[0]:
            process.send_signal(signal.SIGINT)
            report = json.loads(process.communicate()[0])
    assert (process.returncode, [finding["code"] for finding in report["findings"]]) == (130, ["TPU202"])
    assert stop_of(report).startswith("at Ctrl-C")


def test_billions_of_weights_take_no_memory(project):
    project.script("""
        import resource, sys
        from jax.sharding import NamedSharding, PartitionSpec as P
        mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
        weights = [jax.random.normal(jax.random.key(n), (16384, 16384)) * 0.02 for n in range(16)]
        weights = jax.device_put(weights, NamedSharding(mesh, P("data")))
        moments = jax.tree.map(jnp.zeros_like, weights)
        update = jax.jit(lambda weights, moments: ([w @ m for w, m in zip(weights, moments)], moments))
        for _ in range(3):
            weights, moments = update(weights, moments)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < (2**30 if sys.platform == "darwin" else 2**20)
    """)
    result = project.observe("--select", "TPU0", "train.py")
    assert (result.status, result.targets["<lambda>"]["argument_bytes"]) == (0, 32 * 2**30 // 2)


@pytest.mark.parametrize("flag", [[], ["--execute"]])
def test_a_step_that_is_compiled_ahead_of_time_is_seen(project, flag):
    project.script(f"""
        compiled = step.lower(jax.ShapeDtypeStruct(x.shape, x.dtype)).compile()
        assert compiled.cost_analysis()["flops"] > 0
        for _ in range(3):
            y = compiled(x)
        assert y[0, 0] == {128 if flag else 0}
        compiled(x[:5])
    """)
    result = project.observe(*flag, "train.py")
    assert (result.targets["<lambda>"]["calls"], result.targets["<lambda>"]["compiles"]) == (3, 1)
    assert result.alarms == [("TPU001", 10)]


def test_results_have_the_type_and_placement_of_real_ones(project):
    project.script("""
        from jax.sharding import NamedSharding, PartitionSpec as P
        mesh = jax.make_mesh((4,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
        split = NamedSharding(mesh, P("data"))
        y = jax.jit(lambda x: x.astype("bfloat16"), out_shardings=split)(x)
        assert (y.shape, y.dtype, y.sharding, y.committed) == (x.shape, "bfloat16", split, True)
        key, weak = jax.jit(lambda key: (jax.random.fold_in(key, 1), 1.0))(jax.random.key(0))
        assert jax.random.split(key).shape == (2,) and weak.weak_type and not weak.committed
    """)
    assert [project.observe("--select", "TPU0", *flag, "train.py").status for flag in ([], ["--execute"])] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name what to run"),
        (["absent.py"], "absent.py is missing"),
        (["."], "is a folder"),
        (["python", "-c", "1"], "cannot run `python -c`"),
        (["a.ipynb"], "is a notebook"),
        (["--steps", "0", "train.py"], "a whole number above 0"),
    ],
)
def test_bad_usage(project, arguments, words):
    result = project.run("run", *arguments)
    assert result.status == 2
    assert words in result.err
