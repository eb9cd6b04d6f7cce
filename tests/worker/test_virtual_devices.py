"""A large slice is made of virtual devices, which must pass for real ones."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.jaxes
SCRIPT = """
    import os
    import jax, jax.numpy as jnp, numpy as np
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
    rows = NamedSharding(mesh, PartitionSpec("data"))
    assert {device.device_kind for device in jax.devices()} == {jax.devices()[0].device_kind}
    assert jax.devices()[-1].platform == "tpu"
    step = jax.jit(lambda x, w: x @ w)

    def has_few_threads():
        return not os.path.isdir("/proc") or len(os.listdir("/proc/self/task")) < 1000

    def tpulint_targets():
        assert has_few_threads()
        x = jax.ShapeDtypeStruct((128 * jax.device_count(), 1024), jnp.bfloat16, sharding=rows)
        return {"step": (step, (x, jax.ShapeDtypeStruct((1024, 1024), jnp.bfloat16)))}

    if __name__ == "__main__":
        jax.set_mesh(mesh)
        assert int(jax.device_put(np.ones(4096, np.int32), rows).sum()) == 4096
        total = jax.shard_map(lambda x: jax.lax.psum(x, "data"), in_specs=rows.spec, out_specs=PartitionSpec())
        assert total(jax.device_put(np.ones(4096), rows)).shape == (1,)
        x = jnp.zeros((128 * jax.device_count(), 1024), jnp.bfloat16, device=rows)
        assert step(x, jnp.ones((1024, 1024), jnp.bfloat16)).sharding == rows
        assert has_few_threads()
"""


def test_virtual_devices_give_what_real_ones_give():
    command = [sys.executable, str(Path(__file__).with_name("on_a_slice.py"))]
    real, virtual = (subprocess.check_output([*command, most_real], text=True) for most_real in "81")
    assert virtual.splitlines() == real.splitlines()
    assert "one client True" in virtual


def test_the_largest_slices_are_checked_and_run_without_a_thread_for_each_device(project):
    project.write("model.py", SCRIPT)
    for command in "check", "run":
        report = json.loads(project.run(command, "--tpu", "v5p-8192", "--output-format", "json", "model.py").out)
        assert not [finding["message"] for finding in report["findings"] if finding["code"] == "TPU001"]
        assert [target["matmul_flops"] for target in report["targets"]] == [2 * 128 * 1024 * 1024]
