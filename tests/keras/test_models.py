"""Importing Keras takes seconds, so each test puts several cases in one file."""

import re

import jax
import pytest

import tpulint

MODELS = """
import keras
import numpy as np
from keras import layers, ops

plain = keras.Sequential([keras.Input((512,), batch_size=128), layers.Dense(1024)])
keras.mixed_precision.set_global_policy("mixed_bfloat16")
mixed = keras.Sequential()
mixed.add(keras.Input((512,), batch_size=128))
mixed.add(layers.Dense(1024))

backbone = keras.Sequential([keras.Input((None, 256)), layers.Dense(256)])
inputs = keras.Input((None, 256))
whole = keras.Model(inputs, layers.Dense(256)(backbone(inputs)))

late = keras.Sequential([layers.Dense(256)])
late.build((None, 384))


class Scale(layers.Layer):
    def build(self, shape):
        self.w = self.add_weight(shape=(shape[-1], 1024))

    def call(self, x):
        return ops.matmul(x, self.w)  # own op


class Net(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.dense = layers.Dense(width)  # made
        self.scale = Scale()

    def call(self, x):
        return self.scale(self.dense(x))


def full():
    keras.mixed_precision.set_global_policy("float32")
    return keras.Sequential([keras.Input((512,), batch_size=128), layers.Dense(1024)])


def half():
    return keras.Sequential([keras.Input((512,), batch_size=128), layers.Dense(1024)])


def asked():
    return keras.Sequential([keras.Input((512,), batch_size=128), layers.Dense(1024)])


def never_called():
    keras.mixed_precision.set_global_policy("float32")
    asked().summary()


def unfed():
    return keras.Sequential([layers.Dense(256)])


def two_towers(width=512):
    a, b = keras.Input((256,), name="a"), keras.Input((128,), name="b")
    return keras.Model({"a": a, "b": b}, layers.Dense(width)(a) + layers.Dense(width)(b))


class Branches(layers.Layer):
    def call(self, x):
        return x if ops.sum(x) > 0 else -x  # branch


def train(model):
    history = model.fit(np.zeros((640, 128, 1024), "float32"), epochs=10**6)
    return history


train(Net(130))  # width
"""


def line(text, comment):
    return next(n for n, each in enumerate(text.lstrip("\n").splitlines(), 1) if each.endswith(f"# {comment}"))


def lines_of(finding):
    return {finding["line"], *(each["line"] for each in finding["related"])}


def test_models_are_discovered_with_their_inputs_though_keras_json_says_tensorflow(project, keras_home):
    (keras_home / "keras.json").write_text('{"backend": "tensorflow"}')
    project.write("model.py", MODELS)
    result = project.check("model.py")
    targets = result.targets
    assert {name: target["call"] for name, target in targets.items() if name != "Branches"} == {
        "Net": "Net(130)(f32[32, 128, 1024])",
        "plain": "plain(f32[128, 512])",
        "mixed": "mixed(f32[128, 512])",
        "full": "full()(f32[128, 512])",
        "half": "half()(f32[128, 512])",
        "unfed": "unfed()(f32[256, 768], training=False)",
        "asked": "asked()(f32[128, 512])",
        "whole": "whole(f32[256, 512, 256])",
        "late": "late(bf16[256, 384])",
        "two_towers": "two_towers()({'a': f32[256, 256], 'b': f32[256, 128]})",
    }
    assert {name for name in targets if not targets[name]["guessed"]} == {
        "Net",
        "plain",
        "mixed",
        "full",
        "half",
        "asked",
    }
    assert targets["Net"]["matmul_flops"] == 2 * 2 * 32 * 128 * 1024 * 130
    assert targets["plain"]["argument_bytes"] == 4 * (128 * 512 + 512 * 1024 + 1024)
    # Each has the policy of its own line, so only one returns bf16.
    assert targets["plain"]["peak_bytes"] - targets["mixed"]["peak_bytes"] == 2 * 128 * 1024
    assert targets["full"]["peak_bytes"] - targets["half"]["peak_bytes"] == 2 * 128 * 1024
    assert targets["asked"]["peak_bytes"] == targets["full"]["peak_bytes"]
    (padded,) = result.findings("TPU101")
    assert lines_of(padded) == {line(MODELS, each) for each in ("own op", "made", "width")}
    assert [each["line"] for each in result.findings("TPU201")] == [line(MODELS, "branch")]
    assert [path.read_text() for path in keras_home.iterdir()] == ['{"backend": "tensorflow"}']


DECLARED = """
import keras
from keras import layers


def build(width, depth=1):
    return keras.Sequential([layers.Dense(width, name=f"layer{n}") for n in range(depth)])


def frozen():
    model = build(256)
    model.trainable = False
    return model


def attends(dropout):
    x = keras.Input((1024, 512))
    return keras.Model(x, layers.MultiHeadAttention(4, 128, dropout=dropout)(x, x))
"""


def test_declared_targets_train_and_allocate_nothing(project, keras_home):
    project.write("model.py", DECLARED)
    calls = [
        "build(65536, 8)(f32[128, 65536])",
        "frozen()(f32[128, 256])",
        "attends(0.0)(f32[8, 1024, 512])",
        "attends(0.1)(f32[8, 1024, 512])",
        "keras.applications.VGG16()(f32[8, 224, 224, 3])",
    ]
    result = project.targets(*calls, options=["--train"])
    large, frozen, fused, dropped, vgg = (result.targets[call] for call in calls)
    assert large["matmul_flops"] == (3 * 8 - 1) * 2 * 128 * 65536**2
    assert large["argument_bytes"] > 128 * 2**30
    assert "keras.distribution.ModelParallel" in result.findings("TPU501")[0]["help"]
    assert frozen["matmul_flops"] == 2 * 128 * 256 * 256
    # On a TPU, Keras takes the Splash kernel unless the scores are dropped out, as they are only in training.
    assert dropped["peak_bytes"] > 2 * fused["peak_bytes"]
    assert vgg["argument_bytes"] // 4 - 8 * 224 * 224 * 3 == pytest.approx(138_357_544, rel=0.01)
    assert list(keras_home.iterdir()) == []


def test_the_profile_names_the_layers_and_their_lines(project, checkout):
    project.write("mlp.py", (checkout / "fixtures/keras_mlp.py").read_bytes())
    out = project.run("profile", "mlp.py").out
    by_line, by_module = (
        out.partition(f"Estimated time by {each}")[2].partition("Total")[0] for each in ("line", "module")
    )
    assert sorted(re.findall(r"mlp.py:(\d+)", by_line)) == ["13", "14", "15", "16"]
    assert sorted(re.findall(r"(?m)^  ([a-z]+) ", by_module)) == ["head", "neck", "stem", "trunk"]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import os\nos.environ['KERAS_BACKEND'] = 'torch'\nimport keras\nm = keras.Sequential()", "the torch backend"),
        ("import tensorflow as tf\nm = tf.keras.Sequential()", "uses tf.keras"),
        ("from tensorflow.keras import layers\nm = layers.Dense(3)", "uses tf.keras"),
    ],
)
def test_keras_on_another_backend_is_said_not_to_be_checked(project, code, reason):
    project.write("model.py", code)
    for result in (project.check("model.py"), project.observe("model.py")):
        (finding,) = result.findings()
        assert (finding["code"], finding["line"], result.status > 0) == ("TPU001", 2, True)
        assert reason in finding["message"]
    assert "Not checked (keras on another backend): model.py" in project.run(".").out


def test_a_backend_that_is_chosen_as_the_file_runs_is_named(project):
    project.write("model.py", "import os\nos.environ['KERAS_BACKEND'] = 'tensor' + 'flow'\nimport keras\nkeras.Model")
    (finding,) = project.check("model.py").findings()
    assert (finding["line"], "the tensorflow backend" in finding["message"]) == (3, True)


def test_a_jax_file_may_have_tf_keras_for_its_data(project):
    project.model(
        "import tensorflow as tf\ndef data(): return tf.keras.layers.Rescaling(2)\nf = jax.jit(lambda x: x @ x)"
    )
    assert project.check("model.py").targets["f"]["status"] == "traced"


def test_lint_finds_the_line_of_a_layer_that_was_made_before_it(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    import keras

    call = keras.Layer.__call__
    narrow = keras.layers.Dense(130, kernel_initializer="zeros")
    model = keras.Sequential([narrow, keras.layers.Dense(1024, kernel_initializer="zeros")])
    report = tpulint.lint(model, jax.ShapeDtypeStruct((4096, 1024), "float32"))
    (finding,) = [each for each in report.to_dict()["findings"] if each["code"] == "TPU101"]
    with open(__file__) as file:
        assert any("narrow = " in text for n, text in enumerate(file, 1) if n in lines_of(finding))
    assert keras.Layer.__call__ is call
    assert not isinstance(narrow.kernel.value, jax.core.Tracer)
