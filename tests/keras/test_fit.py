"""Importing Keras takes seconds, so each test puts several cases in one script."""

LOOPS = """
import keras
import numpy as np
from keras import layers


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return np.zeros((256, 512), "float32"), np.zeros((256, 512), "float32")


class Watch(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        pass


def make(name, width=512, **options):
    model = keras.Sequential([keras.Input((512,)), layers.Dense(width)], name=name)
    model.compile("sgd", "mse", **options)
    return model


x = np.zeros((2560, 512), "float32")
arrays = make("arrays")
arrays.load_weights(keras.utils.get_file(origin="https://example.invalid/pretrained.weights.h5"))
arrays.fit(x, x, batch_size=256, epochs=2, validation_data=(x, x))
arrays.predict(x, batch_size=256)
make("several", steps_per_execution=8).fit(Batches(), epochs=6)
make("whole").fit(x, x, batch_size=2560, epochs=20)
make("watched").fit((Batches()[0] for _ in range(20)), callbacks=[Watch()])

(images, labels), _ = keras.datasets.cifar10.load_data()
assert (images.shape, images.dtype, labels.shape, labels.max()) == ((50000, 32, 32, 3), "uint8", (50000, 1), 9)
(texts, _), _ = keras.datasets.imdb.load_data(num_words=100)
assert keras.utils.pad_sequences(texts[:5], 80).shape == (5, 80)
make("short").fit(x[:1000], x[:1000], batch_size=256, epochs=2)
make("eager", run_eagerly=True).predict(x[:4])
"""


def test_keras_loops_are_targets_and_only_their_real_faults_are_found(project, keras_home):
    project.write("train.py", LOOPS)
    result = project.observe("--select", "TPU0,TPU2,TPU5,TPU6", "train.py")
    assert {name: (target["role"], target["calls"]) for name, target in result.targets.items()} == {
        "arrays.fit": ("training", 20),
        "arrays.evaluate": ("evaluation", 20),
        "arrays.predict": ("evaluation", 10),
        "several.fit (8 steps)": ("training", 6),
        "several.fit": ("training", 24),
        "whole.fit": ("training", 20),
        "watched.fit": ("training", 20),
        "short.fit": ("training", 8),
    }
    counts = {name: (target["parameters"], target["examples"]) for name, target in result.targets.items()}
    assert [counts[name] for name in ("arrays.fit", "arrays.predict")] == [(513 * 512, 256)] * 2
    assert counts["several.fit (8 steps)"] == (513 * 512, 8 * 256)
    short, stall, eager = sorted(result.findings(), key=lambda finding: finding["code"])
    assert (short["code"], short["line"], "232 rows" in short["message"]) == ("TPU202", 38, True)
    assert (stall["code"], stall["line"], "async_safe" in stall["help"]) == ("TPU601", 14, True)
    assert (eager["code"], eager["line"], eager["severity"]) == ("TPU602", 39, "warning")
    stood_in = [remark["text"] for remark in result.report["remarks"] if remark["kind"] == "stood in for"]
    assert stood_in[:2] == ["the download pretrained.weights.h5", "keras.datasets.cifar10 (zeros)"]
    assert not (keras_home / "keras.json").exists()


SHARDED = """
import keras
import numpy as np
from keras import distribution, layers


def fit(name):
    up = layers.Dense(32768, name="up")
    model = keras.Sequential([keras.Input((8192,)), up, layers.Dense(8192, name="down")], name=name)
    model.compile("sgd", "mse")
    x = np.zeros((256, 8192), "float32")
    model.fit(x, x, batch_size=256, epochs=2)


with distribution.DataParallel().scope():
    fit("data")
layout = distribution.LayoutMap(distribution.DeviceMesh((2, 4), ["batch", "model"], distribution.list_devices("tpu")))
layout[".*up/kernel"] = (None, "model")
layout[".*down/kernel"] = ("model", None)
with distribution.ModelParallel(layout_map=layout, batch_dim_name="batch").scope():
    fit("split")
"""


def test_a_distribution_splits_the_step_over_a_slice(project):
    project.write("train.py", SHARDED)
    result = project.observe("--tpu", "v5e-8", "train.py")
    data, split = result.targets["data.fit"], result.targets["split.fit"]
    assert (data["argument_bytes"] // 2**29, split["argument_bytes"] // 2**29) == (4, 1)
    (replicated,) = [each for each in result.findings("TPU704") if each["target"] == "data.fit"]
    assert (replicated["line"], "`params.data.up.kernel`" in replicated["message"]) == (7, True)
    assert "LayoutMap" in replicated["help"]
    assert result.findings("TPU2") == result.findings("TPU6") == []
