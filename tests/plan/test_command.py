"""`tpulint plan` with real workers."""

import importlib.metadata
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

MODEL = """
    def step(params, x, remat=False):
        def loss(params):
            y = x
            for w in params:
                y = (jax.checkpoint if remat else lambda f: f)(lambda y, w: jnp.tanh(y @ w))(y, w)
            return y.astype("float32").sum()
        return jax.tree.map(lambda p, g: p - g, params, jax.grad(loss)(params))

    def tpulint_targets(batch=512, remat=False, tag=""):
        if batch % 8:
            raise ValueError(f"8 does not divide {batch} {tag}".strip())
        array = lambda *shape: jax.ShapeDtypeStruct(shape, "bfloat16")
        jitted = jax.jit(lambda params, x: step(params, x, remat), donate_argnums=0)
        return {"step": (jitted, ([array(2048, 2048)] * 3, array(batch, 16, 2048)))}
"""
SCRIPT = """
    import sys, time
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    batch = int(sys.argv[1])
    time.sleep(600 * (batch == 999))
    by_batch = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))
    gradients = jax.jit(jax.grad(lambda w, x: jnp.tanh(x @ w).sum()))
    update, evaluate = jax.jit(lambda w, g: w - g), jax.jit(lambda w, x: x @ w @ w @ w @ w)
    w, x = jnp.ones((512, 512)), jax.device_put(jnp.ones((batch, 512)), by_batch)
    for _ in range(4):
        w = update(w, gradients(w, x))
    evaluate(w, x)
"""


class Snapshot(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def plan(project, arguments):
    result = project.run("plan", "--output-format", "json", *shlex.split(arguments))
    return result.status, result.report


def having(report, **values):
    (found,) = (each for each in report["candidates"] if values.items() <= each["values"].items())
    return found


def test_every_format(project, snapshot):
    project.model(MODEL)
    grid = "model.py --vary batch=12,512,131072 --vary remat=false,true --vary tpu=v5e,v6e --examples 10M"
    status, report = plan(project, grid)
    assert status == 0
    assert report["traces"] <= 6, "one trace prices both chips"
    assert having(report, batch=131072, remat=False, tpu="v5e")["fits"] is False
    assert having(report, batch=12, remat=False, tpu="v5e")["reason"].endswith("8 does not divide 12 (model.py:13)")
    best = report["best"]
    assert best["dollars"] == pytest.approx(10 * best["dollars_per_million_examples"])
    assert best["days"] == pytest.approx(1e7 / best["examples_per_second"] / 86400)
    assert plan(project, grid)[1] == report | {"traces": 0, "cached": report["traces"]}
    texts = [project.run("plan", *grid.split(), "--output-format", name).out for name in ("full", "markdown")]
    rounded = json.loads(json.dumps(report), parse_float=lambda text: float(f"{float(text):.4g}"))
    if importlib.metadata.version("jax") == "0.10.2":
        assert "\n".join([*texts, json.dumps(rounded, indent=1)]) == snapshot(extension_class=Snapshot)


@pytest.mark.jaxes
def test_the_figures_are_those_of_check_and_the_limits_choose(project):
    project.model(MODEL)
    grid = "model.py --vary batch=8,512 --vary tpu=v5e,v6e --goal speed"
    _, report = plan(project, grid)
    best, checked = report["best"], project.check("model.py", "--tpu", "v6e").targets["step"]
    assert best["values"] == {"batch": 512, "tpu": "v6e"}
    for figure in ("seconds", "peak_bytes", "examples_per_second", "mfu"):
        assert best[figure] == pytest.approx(checked[figure])
    assert best["dollars_per_million_examples"] == pytest.approx(2.7 / 3600 * 1e6 * checked["seconds"] / 512)
    headroom = 1 - 0.99 * best["peak_bytes"] / best["hbm_bytes"]
    for limit in ("--global-batch 8", f"--max-step-time {best['seconds'] * 900}ms", f"--headroom {headroom}"):
        assert plan(project, f"{grid} {limit}")[1]["best"]["values"] == {"batch": 8, "tpu": "v6e"}
    project.write("pyproject.toml", "[tool.tpulint]\nprices = { v5e = 0.01 }\n")
    assert plan(project, f"{grid} --goal cost")[1]["best"]["values"]["tpu"] == "v5e"


def test_the_search_finds_the_best_of_a_sweep_with_fewer_traces(project):
    project.model("def layer(x, w):\n    return jnp.tanh(x @ w)\n")
    grid = "model.py --target 'layer(bf16[{batch}, 4096], bf16[4096, 4096])' --train --vary batch=40:1200:40"
    searched, swept = plan(project, grid)[1], plan(project, f"{grid} --sweep")[1]
    assert searched["traces"] < 20
    assert searched["best"]["status"] == "traced"
    assert {each["status"] for each in swept["candidates"]} == {"traced"}
    assert searched["best"]["examples_per_second"] >= 0.99 * swept["best"]["examples_per_second"]


def test_when_none_fits_it_names_the_closest_and_what_holds_the_memory(project):
    project.model(MODEL)
    result = project.run("plan", "model.py", "--vary", "batch=262144,524288")
    assert result.status == 1
    assert "None fits. The closest is batch=262144 tpu=v5e" in result.out
    assert "GiB activations" in result.out
    assert "bf16[262144,16,2048] (model.py:7)" in " ".join(result.out.split())


def test_rejections_exit_with_1_and_a_target_that_cannot_be_traced_with_2(project):
    project.model(MODEL)
    status, report = plan(project, "model.py --vary batch=3,5")
    assert (status, report["best"], [each["status"] for each in report["candidates"]]) == (1, None, ["rejected"] * 2)
    result = project.run("plan", "model.py", "--target", "stepp(f32[{n}])", "--vary", "n=1")
    assert (result.status, "Did you mean step?" in result.err) == (2, True)


def test_with_no_vary_it_finds_the_batch_beside_a_weight_of_the_same_size(project):
    project.model(MODEL)
    _, report = plan(
        project,
        "model.py --target 'step([f32[256, 256]], f32[256, 256])' --tpu v5e --max-chips 4 --global-batch 512:1024",
    )
    assert {tuple(each["values"].values()) for each in report["candidates"]} == {
        (batch, tpu) for batch in (512, 1024) for tpu in ("v5e-1", "v5e-4")
    }
    assert report["use"] == "step([f32[256, 256]], f32[1024, 256])"


def test_code_that_asks_for_its_chip_is_traced_for_each(project):
    project.model("def f(x):\n    assert 'v6' in jax.devices()[0].device_kind\n    return x @ x\n")
    _, report = plan(project, "model.py --target 'f(f32[8, 8])' --vary tpu=v5e,v6e")
    assert (report["traces"], report["unit"], report["best"]["values"]) == (2, "steps", {"tpu": "v6e"})


def test_a_mesh_is_laid_out_on_each_slices_own_chips(project):
    project.model("""
        from jax.experimental.mesh_utils import create_device_mesh
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        def tpulint_targets():
            split = NamedSharding(Mesh(create_device_mesh((4, 16)), ("a", "b")), PartitionSpec("a", "b"))
            return {"f": (jnp.tanh, (jax.ShapeDtypeStruct((256, 4096), "float32", sharding=split),))}
    """)
    _, report = plan(project, "model.py --vary tpu=v5p-128,v5e-64")
    assert [each["status"] for each in report["candidates"]] == ["traced", "rejected"]


def test_what_is_offloaded_must_fit_on_the_host(project):
    project.model("""
        def tpulint_targets(rows):
            on_host = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
            table = jax.ShapeDtypeStruct((rows, 2**14, 2**14), "float32", sharding=on_host)
            return {"f": (lambda table, x: (table, x @ x), (table, jnp.ones((128, 128))))}
    """)
    _, report = plan(project, "model.py --vary rows=8,64")
    assert [(each["values"]["rows"], each["over"]) for each in report["candidates"]] == [(8, []), (64, ["host"])]


def test_devices_that_the_code_takes_beyond_a_bare_chip_are_paid_for(project):
    project.model("def f(x):\n    return jax.pmap(lambda x: x @ x)(x)\n")
    best = plan(project, "model.py --target 'f(f32[{n}, 8, 8])' --vary n=4")[1]["best"]
    assert (best["chips"], best["dollars_per_hour"]) == (4, 4.8)


def test_a_commands_step_is_its_gradients_and_their_update(project):
    project.model(SCRIPT, "train.py")
    status, report = plan(project, "--command 'train.py {batch}' --vary batch=6,64 --vary tpu=v5e-4,v6e-4")
    assert (status, report["traces"], report["use"]) == (0, 2, "train.py 64")
    assert "train.py:10" in having(report, batch=6, tpu="v6e-4")["reason"]
    calls = project.observe("--tpu", "v5e-4", "train.py", "64").report["targets"]
    repeated = [call["seconds"] for call in calls if call["calls"] > 1]
    assert len(repeated) == 2
    assert having(report, batch=64, tpu="v5e-4")["seconds"] == pytest.approx(sum(repeated))


def test_the_page_plots_each_candidate_and_keeps_the_users_text_as_text(project):
    markup = "</title><img/src=x/onerror=alert[1]>"
    project.model(MODEL)
    _, report = plan(project, f"model.py --vary batch=3,8,64,262144 --vary tag={markup} --html page.html")
    page = Page((project.root / "page.html").read_text())
    assert not {"img", "script"} & {tag for tag, _ in page.tags}
    assert f"8 does not divide 3 {markup}" in page.text
    marks = {each["class"].split()[0]: each for tag, each in page.tags if tag in ("circle", "path")}
    assert set(marks) == {"best", "traced", "over"}
    assert report["best"]["values"] == {"batch": 64, "tag": markup}
    assert float(marks["best"]["cx"]) > float(marks["traced"]["cx"]), "faster is further right"
    assert float(marks["best"]["cy"]) > float(marks["traced"]["cy"]), "cheaper is lower"


def test_ctrl_c_gives_the_best_so_far_and_stops_the_scripts(project):
    project.model(SCRIPT, "train.py")
    arguments = ["plan", "--output-format", "json", "--command", "train.py {batch}", "--vary", "batch=8,999"]
    terminal, display = os.openpty()
    command = [sys.executable, "-m", "tpulint", *arguments]
    environment = os.environ | {"COLUMNS": "200", "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=display, env=environment) as process:
        os.close(display)
        shown, deadline = b"", time.monotonic() + 100
        while b"best so far batch=8" not in shown and time.monotonic() < deadline:
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate(timeout=60)[0])
    os.close(terminal)
    assert (process.returncode, report["interrupted"], report["best"]["values"]["batch"]) == (130, True, 8)
