"""Discovery traces the model that the project describes, or says that it could not."""

import json

import pytest

LINEN = "import flax.linen as nn\n"
HEADS = """
import flax.linen as nn
class Model(nn.Module):
    hidden: int
    heads: int
    @nn.compact
    def __call__(self, x):
        if self.hidden % self.heads:
            raise {error}
        return nn.Dense(1024)(nn.Dense(self.hidden)(x))
"""
CONFIG = "def get_config():\n    return dict(hidden={hidden}, heads=3)\n"


def test_the_settings_of_a_test_are_not_the_models(project):
    project.model(HEADS.format(error="AssertionError"))
    project.write(
        "model_test.py",
        """
        import jax, jax.numpy as jnp
        from model import Model
        class ModelTest:
            def setUp(self):
                jax.config.update("jax_default_matmul_precision", "float32")
                Model(hidden=1024, heads=4).init(jax.random.key(0), jnp.ones((4096, 1024)))
        """,
    )
    (found,) = project.check("model.py").report["targets"]
    (declared,) = project.targets(found["call"]).report["targets"]
    assert "hidden=1024" in found["call"]
    assert found["seconds"] == declared["seconds"]


def test_a_configured_size_that_the_model_refuses_is_not_swapped_for_a_guess(project):
    project.model(HEADS.format(error="ValueError('hidden must be divisible by heads')"))
    project.write("config.py", CONFIG.format(hidden=256))
    (finding,) = project.check("model.py").findings("TPU001")
    assert (finding["severity"], "divisible by heads" in finding["message"]) == ("warning", True)


def test_a_swap_after_any_other_error_is_told_and_proves_no_fix(project):
    project.model(HEADS.format(error="KeyError('no')"))
    project.write("config.py", CONFIG.format(hidden=256))
    (target,) = project.check("model.py").report["targets"]
    assert "another model, since hidden=256 from config.py did not trace (KeyError" in target["assumed"][0]
    project.write("config.py", CONFIG.format(hidden=300))
    assert "then traces only with other arguments" in project.run("fix", "model.py").out


def test_a_package_that_the_config_needs_is_named(project):
    project.model(HEADS.format(error="AssertionError").replace("self.heads:", "self.heads.count:"))
    project.write("config.py", "import absent\ndef get_config():\n    return absent.ConfigDict()\n")
    (finding,) = project.check("model.py").findings("TPU001")
    assert finding["help"].startswith("install absent, so that config.py can be read for its arguments, or say how")


def test_a_removed_function_is_not_blamed_on_the_guesses(project):
    project.model(HEADS.format(error="AssertionError").replace("nn.Dense(1024)", "jnp.long_gone"))
    (finding,) = project.check("model.py").findings("TPU001")
    assert finding["message"].startswith("could not trace Model: AttributeError")
    assert finding["help"].startswith("update the code, or name an interpreter")


def test_a_count_of_layers_and_a_stride_get_small_guesses_and_optional_inputs_get_one(project):
    project.model(
        LINEN
        + """
class Stage(nn.Module):
    block_size: int
    first_stride: tuple[int, int]
    @nn.compact
    def __call__(self, images=None, tokens=None):
        for _ in range(1, self.block_size):
            images = images if images is None else nn.Conv(128, (3, 3), self.first_stride)(images)
        return images
"""
    )
    (target,) = project.check("model.py").report["targets"]
    assert target["call"] == "Stage(block_size=2, first_stride=(1, 1))(f32[256, 224, 224, 3])"


@pytest.mark.nnx
def test_a_wrapper_around_an_nnx_module_is_no_model_of_its_own(project):
    project.model("""
        from flax import nnx
        class Model(nnx.Module):
            def __init__(self, rngs):
                self.layer = nnx.Linear(768, 768, rngs=rngs)
            def __call__(self, x):
                return self.layer(x)
        @jax.jit
        def forward(graphdef, state, x):
            return nnx.merge(graphdef, state)(x)
        @nnx.jit
        def predict(model, x):
            return model(x)
    """)
    assert {name: target["status"] for name, target in project.check("model.py").targets.items()} == {"Model": "traced"}


def test_a_notebook_or_a_script_may_be_named_like_the_package_that_it_imports(project):
    project.write("net/__init__.py", "WIDTH = 256\n")
    code = "import jax, jax.numpy as jnp\nfrom net import WIDTH\n"
    code += "w = jnp.ones((WIDTH, WIDTH))\njax.jit(lambda x: x @ x)(w)\n"
    project.write("net.py", code)
    project.write("net.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": code}], "nbformat": 4}))
    assert [target["matmul_flops"] for target in project.check().report["targets"]] == [2 * 256**3] * 2


def test_a_hook_that_passes_shows_what_it_could_not_trace_and_a_severity_makes_that_fail(project):
    project.model(HEADS.format(error="AssertionError").replace("self.hidden % self.heads", "True"))
    passed = project.run("--pre-commit", "model.py")
    assert (passed.status, len(passed.out.splitlines()), "Traced 0 of 1 models" in passed.out) == (0, 2, True)
    project.write("pyproject.toml", "[tool.tpulint]\nseverity = { TPU001 = 'warning' }\n")
    assert project.run("--pre-commit", "model.py").status == 1


def test_a_batch_from_a_queue_that_nothing_fills_is_guessed(project):
    project.model("""
        import queue
        batches = queue.Queue()
        @jax.jit
        def f(w, x):
            return x @ w
        f(jnp.ones((640, 128)), batches.get())
    """)
    (target,) = project.check("model.py", "--timeout", "20").report["targets"]
    assert (target["status"], target["call"]) == ("traced", "f(f32[640, 128], f32[256, 640])")


def test_a_preset_needs_no_decorator(project):
    project.model("""
        import dataclasses, flax.linen as nn
        @dataclasses.dataclass(frozen=True)
        class Config:
            width: int
            def small(scale=1):
                return Config(256 * scale)
            def doubled(self):
                return Config(2 * self.width)
        class Model(nn.Module):
            config: Config
            @nn.compact
            def __call__(self, x):
                return nn.Dense(self.config.width)(x)
    """)
    (target,) = project.check("model.py").report["targets"]
    assert target["call"].startswith("Model(config=Config.small())(")


def test_a_script_whose_mesh_needs_more_devices_gets_them(project):
    project.model("""
        from jax.experimental import mesh_utils
        def train(x):
            print(jax.jit(lambda x: x @ x)(x))
        def main():
            mesh = jax.sharding.Mesh(mesh_utils.create_device_mesh((1, 4)), ("data", "model"))
            with mesh:
                train(jnp.ones((256, 256)))
        if __name__ == "__main__":
            main()
    """)
    assert [target["matmul_flops"] for target in project.check("model.py").targets.values()] == [2 * 256**3]
