import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def project(project, tmp_path_factory, monkeypatch):
    """One folder and one cache for these tests, so that each fixture is traced once."""
    project.root = tmp_path_factory.getbasetemp() / "fixtures"
    project.root.mkdir(exist_ok=True)
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("TPULINT_CACHE_DIR", f"{project.root}-cache")
    for file in (Path(__file__).parents[1] / "fixtures").glob("*.py"):
        if not (project.root / file.name).exists():
            shutil.copy(file, project.root)
    return project


def lint(project, name, *options):
    result = project.check(name, *options)
    (target,) = result.targets.values()
    return result, target


@pytest.mark.jaxes
@pytest.mark.parametrize(
    "command",
    [
        "check equinox_convnet.py",
        "check haiku_resnet.py",
        "check jax_rnn.py",
        "check linen_encoder.py",
        "check linen_encoder.py --train --tpu v6e",
        pytest.param("check nnx_llama.py", marks=pytest.mark.nnx),
        "check sharded_transformer.py --tpu v5e-8",
        "profile linen_encoder.py",
        "run tensor_train.py",
    ],
    ids=lambda command: re.sub(r"\W+", "-", command),
)
def test_report(command, project, assert_snapshot):
    name, file, *rest = command.split()
    assert assert_snapshot(lambda *options: project.run(name, *options, *rest, file)).targets


def resnet50_flops(batch):
    """From the architecture's table: v1.5 bottlenecks, with the stride on the 3x3."""
    products, channels, side = 112 * 112 * 7 * 7 * 3 * 64, 64, 56
    for stage, (blocks, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)]):
        for block in range(blocks):
            products += side**2 * channels * width
            side //= 2 if stage and not block else 1
            products += side**2 * (9 * width * width + width * 4 * width + (0 if block else channels * 4 * width))
            channels = 4 * width
    return 2 * batch * (products + 2048 * 1000)


def test_haikus_resnet50_has_the_flops_of_its_architecture(project):
    result, target = lint(project, "haiku_resnet.py")
    assert target["matmul_flops"] == resnet50_flops(128)
    assert target["op_counts"]["matmul"] == 54
    assert {finding["line"] for finding in result.findings("TPU102")} == {9}
    assert result.status == 0


def test_one_odd_width_is_one_warning_for_twelve_layers(project):
    result, target = lint(project, "linen_encoder.py")
    (warning,) = result.findings(severity="warning")
    assert (warning["code"], warning["line"], warning["occurrences"]) == ("TPU101", 15, 12)
    assert [(each["line"], each["message"][:10]) for each in warning["related"]] == [
        (20, "300 is set"),
        (14, "300 is her"),
    ]
    assert target["matmul_flops"] == 2 * (12 * 2 * 128 * 128 * 1024 * 300 + 128 * 1024 * 10)
    assert result.status == 1


def test_an_equinox_model_is_batched_and_sized_from_its_annotation(project):
    result, target = lint(project, "equinox_convnet.py")
    assert target["matmul_flops"] == 2 * 256 * (32 * 32 * 9 * 128 * (3 + 128) + 128 * 256)
    assert result.alarms == []


def test_a_script_with_no_guard_is_linted_without_being_trained(project):
    before = set(project.root.iterdir())
    result, target = lint(project, "jax_rnn.py", "--no-cache")
    assert target["name"] == "train_step"
    assert target["matmul_flops"] == 2 * 50 * 128 * (2 * 128 * 200 + 3 * 200 * 200)
    assert [(each["line"], each["cost"]["size"]) for each in result.findings("TPU101")] == [(20, 200)]
    assert set(project.root.iterdir()) == before


@pytest.mark.nnx
def test_an_aligned_llama_is_quiet(project):
    result, target = lint(project, "nnx_llama.py", "--tpu", "v5p")
    assert 8.0e9 < target["argument_bytes"] / 2 < 8.1e9
    assert target["padded_matmul_flops"] == target["matmul_flops"]
    assert (result.status, result.findings()) == (0, [])


def test_ranks_that_follow_the_data_recompile_until_they_are_coarsened(project):
    script = "tensor_train.py"
    (finding,) = project.observe(script).findings("TPU2")
    plan = finding["cost"]["buckets"][0]
    assert (finding["code"], finding["severity"], plan["name"]) == ("TPU202", "warning", "multiples of 16")
    coarsened = project.observe(script, "--multiple", "16")
    assert coarsened.findings("TPU2") == []
    assert coarsened.targets["project"]["compiles"] == plan["compiles"] == 3 < finding["cost"]["compiles"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.nnx
def test_eight_billion_parameters_trace_in_under_500_mb(project):
    source = (project.root / "nnx_llama.py").read_text()
    # The last target reports the worker's own peak, which covers the traces before it.
    project.write("model.py", source + "\ndef peak():\n    raise ValueError(open('/proc/self/status').read())\n")
    project.write(
        "model.py", (project.root / "model.py").read_text().replace(".read())", ".read().split('VmHWM:')[1])")
    )
    result = project.targets("model(i32[4, 1024])", "peak()")
    assert result.targets["model(i32[4, 1024])"]["status"] == "traced"
    assert 50_000 < int(result.targets["peak()"]["reason"].split()[1]) < 500e6 / 1024


def test_the_command_line_never_imports_jax(checkout):
    code = "import sys, tpulint.cli as c; c.main(sys.argv[1:]); sys.exit('jax' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, checkout / "fixtures/jax_rnn.py"], capture_output=True, text=True)
    assert (run.returncode, "Traced 1 of 1" in run.stdout) == (0, True)
