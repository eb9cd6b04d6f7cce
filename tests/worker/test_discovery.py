"""What is traced when a file declares nothing."""

import json

import pytest

LINEN = "import flax.linen as nn\n"
MLP = """
class Mlp(nn.Module):
    hidden: int
    @nn.compact
    def __call__(self, x):
        return nn.Dense(256)(nn.relu(nn.Dense(self.hidden)(x)))
"""


def calls(result):
    return [target["reason"] or target["call"] for target in result.report["targets"]]


def test_a_scripts_calls_are_found_through_main_and_its_training_loop(project):
    project.model("""
        import os, time
        from absl import app
        @jax.jit
        def step(w, x):
            return w - jax.grad(lambda w: (x @ w).sum())(w)
        def predict(w, x):
            return x @ w
        def accuracy(y):
            return y[y > 0].mean()
        def fit(w, batch):
            for epoch in range(10**9):
                w = step(w, jnp.ones((batch, 256)))
                time.sleep(60)
            return w
        def main(argv):
            os._exit(1)
            w = fit(jnp.ones((256, 128)), batch=512)
            print(accuracy(predict(w, jnp.ones((1024, 256)))))
        if __name__ == "__main__":
            app.run(main)
    """)
    result = project.check("model.py")
    assert calls(result) == ["step(f32[256, 128], f32[512, 256])", "predict(f32[256, 128], f32[1024, 256])"]
    assert (result.status, result.targets["step"]["guessed"]) == (0, [])


def test_data_that_would_be_downloaded_is_guessed_instead(project):
    project.model("""
        import time
        def load():
            time.sleep(600)
        @jax.jit
        def f(w, x):
            return x @ w
        f(jnp.ones((640, 128)), load())
    """)
    result = project.check("model.py")
    assert calls(result) == ["f(f32[640, 128], f32[256, 640])"]
    assert result.targets["f"]["guessed"] == ["256 in x=f32[256, 640]"]


def test_a_size_from_the_code_warns_and_one_from_a_guess_does_not(project):
    project.model(LINEN + MLP.replace("hidden: int", "hidden: int = 300").replace("256", "16384"), "real.py")
    project.model(LINEN + MLP.replace("self.hidden", "x.shape[-1] // 6 + 1").replace("hidden: int", ""), "derived.py")
    found = {finding["path"]: finding for finding in project.check().findings("TPU101")}
    assert (found["real.py"]["severity"], found["real.py"]["cost"]["size"]) == ("warning", 300)
    assert (found["derived.py"]["severity"], "guessed" in found["derived.py"]["message"]) == ("note", True)


@pytest.mark.parametrize(
    ("name", "text", "call", "source"),
    [
        (
            "train.py",
            "import jax, model\ndef main():\n    net = model.Mlp(384)\n"
            "    net.init(jax.random.key(0), jax.numpy.ones((1, 640)))",
            "Mlp(hidden=384)(f32[256, 640])",
            "hidden from train.py:3",
        ),
        (
            "configs/default.py",
            "import types\ndef get_config():\n    return types.SimpleNamespace(hidden=512)",
            "Mlp(hidden=512)(f32[256, 768])",
            "hidden from configs/default.py",
        ),
        (
            "model_test.py",
            "from model import Mlp\ndef test_it():\n    Mlp(hidden=128)",
            "Mlp(hidden=128)(f32[256, 768])",
            "hidden from model_test.py:3",
        ),
    ],
)
def test_neighbours_give_arguments_but_not_a_dummys_batch(project, name, text, call, source):
    project.model(LINEN + MLP)
    project.write(name, text)
    result = project.check("model.py")
    assert calls(result) == [call]
    assert source in result.targets["Mlp"]["found"]


def test_a_few_presets_are_traced_and_the_rest_are_listed(project):
    aliases = "".join(f"Mlp{n} = functools.partial(Mlp, hidden={128 * n})\n" for n in range(1, 6))
    project.model("import functools\n" + LINEN + MLP + aliases)
    result = project.check("model.py")
    assert list(result.targets) == ["Mlp1", "Mlp3", "Mlp5"]
    assert result.report["remarks"][0]["text"] == "other presets (Mlp2, Mlp4)"


INPUTS = """
    from typing import NamedTuple
    import flax.linen as nn, haiku as hk
    from flax import nnx
    from jaxtyping import Array, Float

    class Digits(nnx.Module):
        def __init__(self, rngs):
            self.conv, self.head = nnx.Conv(1, 8, (3, 3), rngs=rngs), nnx.Linear(28 * 28 * 8, 128, rngs=rngs)
        def __call__(self, x):
            return self.head(self.conv(x).reshape(len(x), -1))

    class Text(nn.Module):
        max_len: int = 128
        @nn.compact
        def __call__(self, tokens, mask, deterministic=None):
            x = nn.Embed(1024, 256)(tokens) + self.param("places", nn.initializers.zeros, (self.max_len, 256))
            return nn.Dense(256)(nn.Dropout(0.1)(x * mask[..., None], deterministic))

    class Documented(nn.Module):
        @nn.compact
        def __call__(self, x, skip):
            '''x: features of shape [batch, 16, 640].'''
            return x if skip else nn.Dense(128)(x)

    class Batch(NamedTuple):
        image: Array
        label: Array

    class Agent(hk.Module):
        def __call__(self, batch: Batch):
            return hk.Conv2D(128, 3)(batch.image).mean((1, 2)) * batch.label[:, None]

    class Own(nn.Module):
        def init(self, seed):
            raise AssertionError
        @nn.compact
        def __call__(self, x):
            return nn.Dense(128)(x)

    def annotated(x: Float[Array, "batch 384"], w: Float[Array, "384 128"]):
        return x @ w

    def tower():
        return nn.Sequential([nn.Dense(128), nn.relu])
"""


@pytest.mark.nnx
def test_inputs_come_from_weights_settings_docstrings_annotations_and_names(project):
    project.model(INPUTS)
    assert calls(project.check("model.py")) == [
        "Digits(rngs=rngs)(f32[256, 28, 28, 1])",
        "Text()(i32[256, 128], bool[256, 128], deterministic=True)",
        "Documented()(f32[256, 16, 640], False)",
        "Agent()(Batch(image=f32[256, 224, 224, 3], label=i32[256]))",
        "Own()(f32[256, 768])",
        "tower()(f32[256, 512, 768])",
        "annotated(f32[256, 384], f32[384, 128])",
    ]


def test_a_model_that_fails_is_a_warning_only_when_named_and_alone(project):
    broken = LINEN + "class Old(nn.Module):\n    def __call__(self, x):\n        return jax.removed(x)\n"
    project.model(broken, "alone.py")
    project.model(broken + MLP, "beside.py")
    named = {finding["path"]: finding for finding in project.check("alone.py", "beside.py").findings("TPU001")}
    assert [named[path]["severity"] for path in ("alone.py", "beside.py")] == ["warning", "note"]
    assert named["alone.py"]["line"] == 6
    assert "has no attribute 'removed'" in named["alone.py"]["message"]
    assert named["alone.py"]["help"].endswith("tpulint alone.py --target 'Old()(f32[256, 768])'")
    assert project.check().status == 0


def test_a_shared_layer_is_reported_once(project):
    project.model(LINEN + MLP.replace("hidden: int", "hidden: int = 300"), "layers.py")
    for name in ("First", "Second"):
        text = f"from layers import Mlp\nclass {name}(nn.Module):\n"
        text += "    @nn.compact\n    def __call__(self, x):\n        return Mlp()(x)"
        project.model(LINEN + text, f"{name.lower()}.py")
    result = project.check()
    (finding,) = result.findings("TPU101")
    assert (len(result.targets), finding["path"], len(finding["cost"]["other_targets"])) == (3, "layers.py", 2)


def test_a_notebook_is_linted_by_cell_with_its_magics_skipped(project):
    cells = [
        ("markdown", "# A model"),
        ("code", "%pip install jax\n!ls\nimport jax, jax.numpy as jnp"),
        ("code", "pip install flax\ntimeit -n 5 jnp.ones(3)"),
        ("code", "%%bash\nrm -r *"),
        ("code", "%%time\n@jax.jit\ndef f(x, w):\n    return (x @ w\n            % 2)"),
        ("code", "f?\nf(jnp.ones((4096, 1030)), jnp.ones((1030, 4096)))"),
    ]
    project.write("m.ipynb", json.dumps({"cells": [{"cell_type": k, "source": s.splitlines(True)} for k, s in cells]}))
    (finding,) = project.check("m.ipynb").findings("TPU101")
    assert (finding["cell"], finding["line"], finding["column"]) == (5, 4, 13)
    shown = project.run("m.ipynb").out
    assert "m.ipynb:cell 5:4:13" in shown
    assert "return (x @ w" in shown


FORMS = {
    "method": """
        class Trainer:
            def __init__(self):
                self.step = jax.jit(lambda w, x: w + (x @ w).sum())
            def fit(self, w, x):
                for _ in range(10**9):
                    w = self.step(w, x)
                return w
        w = Trainer().fit(jnp.ones((300, 128)), jnp.ones((256, 300)))
    """,
    "factory": """
        def make_train(width):
            return lambda key: jax.random.normal(key, (256, width)) @ jnp.ones((width, 128))
        jax.jit(make_train(300))(jax.random.key(0))
    """,
    "stax": """
        from jax.example_libraries import stax
        init, predict = stax.serial(stax.Dense(128))
        _, params = init(jax.random.key(0), (-1, 300))
        predict(params, jnp.ones((256, 300)))
    """,
    "haiku": """
        import haiku as hk
        net = hk.without_apply_rng(hk.transform(lambda features: hk.Linear(128)(features.reshape(256, 300))))
    """,
    "click": """
        import absent_click as click
        @click.command()
        @click.option("--in-width", default=300)
        def main(in_width):
            jax.jit(lambda x, w: x @ w)(jnp.ones((256, in_width)), jnp.ones((in_width, 128)))
        main()
    """,
    "static": """
        import functools
        W = jnp.ones((300, 128))
        @functools.partial(jax.jit, static_argnames="act")
        def _project(x, act):
            return jnp.tanh(x @ W) if act else x @ W
        project = jax.jit(_project, static_argnames="act")
    """,
}


def test_the_many_ways_to_write_one_call(project):
    for name, text in FORMS.items():
        project.model(text, f"{name}_form.py")
    work = {target["path"]: target["reason"] or target["matmul_flops"] for target in project.check().report["targets"]}
    assert work == {f"{name}_form.py": 2 * 256 * 300 * 128 for name in FORMS}


def test_pretrained_weights_are_not_asked_for_and_a_missing_dataclass_library_is_replaced(project):
    project.model("""
        import absent_chex as chex, flax.linen as nn
        @chex.dataclass
        class Config:
            depth: int = 2
            width: int
        class Net(nn.Module):
            config: Config
            pretrained: str = "imagenet"
            @nn.compact
            def __call__(self, x):
                assert not self.pretrained
                return nn.Dense(self.config.width)(x)
    """)
    assert calls(project.check("model.py")) == ["Net(config=Config(width=768), pretrained=None)(f32[256, 768])"]


def test_a_jitted_apply_is_named_after_its_module(project):
    project.model(f"""{LINEN}{MLP}
if __name__ == "__main__":
    model, x = Mlp(128), jnp.ones((8, 128))
    apply = jax.jit(model.apply)
    apply(model.init(jax.random.key(0), x), x)
""")
    assert list(project.check("model.py").targets) == ["Mlp"]
