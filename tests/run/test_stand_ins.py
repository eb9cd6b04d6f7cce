"""A script whose loggers, data and their libraries are not there. None of the imports below is installed."""

import pytest

from tpulint.base.errors import UsageError
from tpulint.protocol.notation import ArraySpec, parse_data

LANGUAGE_MODEL = """
    import numpy as np
    weights = {"embed": jnp.zeros((512, 128)), "out": jnp.zeros((128, 512))}
    def loss(weights, x, y):
        logits = weights["embed"][x] @ weights["out"]
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[..., None], -1).mean()
    def update(weights, x, y):
        return jax.tree.map(jnp.subtract, weights, jax.grad(loss)(weights, x, y))
"""
CLASSIFIER = """
    import numpy as np
    weights = {"conv": jnp.zeros((3, 3, 3, 8)), "out": jnp.zeros((8, 10))}
    def loss(weights, x, y):
        x = jax.lax.conv_general_dilated(x * 1.0, weights["conv"], (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        return -(jax.nn.log_softmax(x.mean((1, 2)) @ weights["out"]) * jax.nn.one_hot(y, 10)).sum()
    def update(weights, x, y):
        return jax.tree.map(jnp.subtract, weights, jax.grad(loss)(weights, x, y))
"""
ON_PAIRS = """
    for x, y in loader:
        weights = jax.jit(update)(weights, x, y)
"""


def run(project, text, *options):
    project.model(text, "train.py")
    return project.observe("--select", "TPU0,TPU2", *options, "train.py")


def step_of(result):
    assert result.alarms == [], result.findings()[0]["message"]
    (step,) = [target for target in result.targets.values() if target["role"] == "training"]
    return step


def remarks(result, kind):
    return [remark["text"] for remark in result.report["remarks"] if remark["kind"] == kind]


def failure_of(result):
    (finding,) = result.findings("TPU001")
    assert result.status == 2
    return f"{finding['message']} | {finding['help']}"


BATCHES = {
    "a chain of calls, reworked for pmap": (
        CLASSIFIER
        + """
    import tensorflow as tf, tensorflow_datasets as tfds
    def decode(example):
        image = tf.image.resize(tf.io.decode_jpeg(example["image"]), [48, 40])
        return {"image": tf.cast(image, tf.bfloat16), "label": example["label"]}
    loader = tfds.load("pets", split="train").map(decode).shuffle(100).batch(16).prefetch(tf.data.AUTOTUNE)
    step = jax.pmap(lambda w, batch: update(w, batch["image"].astype("float32"), batch["label"]), in_axes=(None, 0))
    for batch in loader:
        step(weights, jax.tree.map(lambda x: x._numpy().reshape(1, -1, *x.shape[1:]), batch))
""",
        "{'image': bf16[16, 48, 40, 3], 'label': i32[16]}",
    ),
    "a public dataset, channels first": (
        CLASSIFIER
        + """
    import torch, torchvision as tv
    loader = torch.utils.data.DataLoader(tv.datasets.CIFAR10("data", transform=tv.transforms.ToTensor()), 24)
    seen = 0
    for x, y in loader:
        seen += int(x.shape[0])
        weights = jax.jit(update)(weights, jnp.array(x.permute(0, 2, 3, 1)), jnp.asarray(y.numpy()))
    assert seen % 24 == 0
""",
        "(f32[24, 3, 32, 32], i32[24])",
    ),
    "the script's own dataset and collate function": (
        LANGUAGE_MODEL
        + """
    from torch.utils import data
    class Windows(data.Dataset):
        def __getitem__(self, index):
            return np.arange(41, dtype="uint16")
    class Loader(data.DataLoader):
        def __init__(self, dataset):
            super().__init__(dataset, batch_size=6, collate_fn=lambda rows: (np.stack(rows)[:, 1:],) * 2)
    loader = Loader(Windows())
"""
        + ON_PAIRS,
        "(u16[6, 40], u16[6, 40])",
    ),
    "sizes in a config, and keys that only the step names": (
        LANGUAGE_MODEL
        + """
    import argparse, datasets
    config = argparse.Namespace(seq_len=96, eval_seq_len=32, batch_size=4)
    step = jax.jit(lambda w, batch: update(w, batch["ids"], batch["labels"]))
    for batch in datasets.load_from_disk("tokenized").iter(batch_size=config.batch_size):
        batch = {key: jnp.asarray(value) for key, value in batch.items()}
        weights = step(weights, batch)
""",
        "{'ids': i32[4, 96], 'labels': i32[4, 96]}",
    ),
    "one more token for the targets": (
        LANGUAGE_MODEL
        + """
    import grain
    def make_loader(seq_len):
        return grain.load("corpus").pack(seq_len + 1).batch(8)
    step = jax.jit(lambda w, t: update(w, t[:, :-1], t[:, 1:]))
    for tokens in make_loader(64):
        weights = step(weights, tokens)
""",
        "i32[8, 65]",
    ),
    "rows of missing files, whose width only an error tells": (
        """
    import numpy as np
    xs, ys, w = np.load("data/x.npy"), np.load("data/y.npy"), jnp.zeros((300, 7))
    step = jax.jit(lambda w, x, y: w - jax.grad(lambda w: optax_loss(x @ w, y))(w))
    optax_loss = lambda logits, y: jnp.take_along_axis(logits, y[:, None], 1).sum()
    for start in range(0, len(xs), 20):
        w = step(w, xs[start : start + 20] / 255, ys[start : start + 20])
""",
        "f32[20, 300]",
    ),
    "a tokenizer's length, and a thread that feeds a queue": (
        LANGUAGE_MODEL
        + """
    import datasets, queue, threading, transformers
    tokenize = transformers.AutoTokenizer.from_pretrained("gpt2")
    rows = datasets.load_dataset("wiki").map(lambda rows: tokenize(rows["text"], max_length=56), batched=True)
    ready, step = queue.Queue(2), jax.jit(update)
    threading.Thread(target=lambda: [ready.put(batch["ids"]) for batch in rows.iter(batch_size=3)]).start()
    while True:
        ids = ready.get()
        weights = step(weights, ids, ids)
""",
        "{'ids': i32[3, 56]}",
    ),
    "Equinox": (
        """
    import equinox as eqx, pictures
    model = eqx.nn.Conv2d(1, 8, 3, key=jax.random.key(0))
    step = eqx.filter_jit(eqx.filter_grad(lambda model, x, y: jax.vmap(model)(x).sum() * y.sum()))
    for x, y in pictures.load("mnist", batch_size=5):
        step(model, x.numpy(), y.numpy())
""",
        "(f32[5, 1, 28, 28], i32[5])",
    ),
    "Keras": (
        """
    import keras, records
    model = keras.Sequential([keras.Input((12, 6)), keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy())
    model.fit(records.load().batch(7), epochs=100)
""",
        "(f32[7, 12, 6], i32[7])",
    ),
    "the input to init": (
        """
    import flax.linen as nn, loaders
    model = nn.Conv(8, (3, 3))
    params = model.init(jax.random.key(0), jnp.ones((1, 20, 12, 5)))
    step = jax.jit(jax.grad(lambda params, batch: model.apply(params, batch.pixels).sum()))
    batches = iter(loaders.make(batch_size=10))
    while True:
        step(params, next(batches))
""",
        "{'pixels': f32[10, 20, 12, 5]}",
    ),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.jaxes] * ("pmap" in name)) for name in BATCHES])
def test_the_batch_is_inferred(project, name):
    script, batch = BATCHES[name]
    step = step_of(run(project, script))
    assert step["found"][0].startswith(f"the batch is {batch}, inferred from")
    assert (step["guessed"], step["compiles"]) == ([], 1)


def test_loggers_clouds_and_checkpoints_are_passed_and_listed(project):
    result = run(
        project,
        LANGUAGE_MODEL
        + """
    import os, wandb, orbax.checkpoint as ocp
    from clu import metric_writers
    from etils import epath
    from tqdm import tqdm
    jax.distributed.initialize()
    wandb.init(config={"rows": 8})
    assert os.path.exists("corpus/train.bin"), "prepare the data first"
    tokens = np.memmap("corpus/train.bin", np.uint16, "r")
    assert not (epath.Path("gs://runs/1") / "done").exists()
    manager = ocp.CheckpointManager("gs://runs/1")
    assert manager.latest_step() is None
    shapes = jax.eval_shape(lambda: weights)
    weights = ocp.StandardCheckpointer().restore(os.path.abspath("pretrained"), shapes)
    with metric_writers.ensure_flushes(writer := metric_writers.create_default_writer("logs")):
        for step in tqdm(range(3)):
            x = np.stack([tokens[n : n + 32] for n in range(wandb.config.rows)])
            weights = jax.jit(update)(weights, x, x)
            writer.write_scalars(step + 1, {"loss": 0.0})
            manager.save(step, args=ocp.args.StandardSave(weights))
""",
    )
    step = step_of(result)
    assert (step["calls"], step["matmul_flops"]) == (3, 3 * 2 * 8 * 32 * 128 * 512)
    assert {"wandb", "clu", "corpus/train.bin", "gs://runs/1"} <= set(remarks(result, "stood in for"))
    assert [path.name for path in project.root.iterdir()] == ["train.py"]


def test_a_profile_leads_with_the_step_and_follows_the_data_once_it_is_there(project):
    script = """
        import numpy as np
        w = jax.jit(lambda key: jax.random.normal(key, (64, 128)))(jax.random.key(0))
        tokens = np.fromfile("tokens.bin", "uint8")
        step = jax.jit(jax.grad(lambda w, x: jnp.tanh(x @ w).sum()))
        step(w, tokens[:4096].reshape(-1, 64))
    """
    project.model(script, "train.py")
    stood_in = project.run("profile", "--command", "train.py").out
    assert (stood_in.count("Estimated step on"), "Stood in for: tokens.bin" in stood_in) == (1, True)
    project.write("tokens.bin", bytes(640))
    assert step_of(project.check("--select", "TPU0", "--command", "train.py"))["matmul_flops"] == 4 * 10 * 64 * 128


UNKNOWN_LENGTH = (
    LANGUAGE_MODEL
    + """
    import corpus
    step = jax.jit(lambda w, b: update(w, b["tokens"], b["targets"]))
    for batch in corpus.load().batch(8):
        weights = step(weights, batch)
"""
)


def test_an_unknown_size_stops_with_the_line_to_add_and_that_line_works(project):
    template = "{'tokens': i32[8, ?], 'targets': i32[8, ?]}"
    assert f'add --data "{template}"' in failure_of(run(project, UNKNOWN_LENGTH))
    step = step_of(run(project, UNKNOWN_LENGTH, "--data", template.replace("?", "48")))
    assert (step["matmul_flops"], step["guessed"]) == (3 * 2 * 8 * 48 * 128 * 512, [])
    assert "--data does not fit: KeyError: 'targets'" in failure_of(
        run(project, UNKNOWN_LENGTH, "--data", "{'tokens': i32[8, 48]}")
    )


def test_findings_on_a_guessed_vocabulary_are_notes_until_it_is_stated(project):
    project.model(
        """
        import tokenizers
        vocabulary = tokenizers.Tokenizer.from_file("ours.json").get_vocab_size()
        step = jax.jit(jax.grad(lambda w, x: jnp.tanh(x @ w).sum()))
        step(jnp.zeros((4096, vocabulary)), jnp.zeros((2**18, 4096)))
        """,
        "train.py",
    )
    guessed, stated = (
        project.observe("--select", "TPU501", *o, "train.py") for o in ([], ["--data", "vocab_size=40000"])
    )
    assert [finding["severity"] for finding in guessed.findings() + stated.findings()] == ["note", "error"]
    assert "vocab_size=32000" in step_of(guessed)["guessed"][0]


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ("len(set(open('plays.txt').read().split())) + 2", "a vocabulary of 1009, from text made up for plays.txt"),
        ("int(np.memmap('train.bin', 'uint16').max()) + 1", "vocab_size=32000"),
        ("int(next(iter(pictures.load('mnist').batch(8)))['image'].max()) + 1", "a number=0, from the made-up data"),
    ],
    ids=["words", "tokens", "values"],
)
def test_a_size_that_is_counted_in_made_up_data_is_a_guess(project, size, words):
    script = f"import pictures, numpy as np\njax.jit(jax.grad(lambda w: w.sum()))(jnp.ones(({size}, 8)))"
    assert any(words in guess for guess in step_of(run(project, script))["guessed"])


@pytest.mark.parametrize(
    ("loss", "is_checked"),
    [
        ("(x @ w).sum(), 2 * jnp.asarray(absent.psnr(x @ w, x)).mean()", True),
        ("(x + absent.attention(x @ w)).sum(), 0", False),
        ("(x @ w).sum() + absent.penalty(w), 0", False),
    ],
    ids=["metric", "layer", "loss"],
)
def test_a_missing_function_may_give_a_metric_but_no_part_of_the_model(project, loss, is_checked):
    script = f"import absent\nx = jnp.ones((8, 8))\njax.jit(jax.grad(lambda w, x: ({loss}), has_aux=True))(x, x)"
    result = run(project, script)
    if is_checked:
        assert "absent.psnr() is not installed, and its ops are left out" in step_of(result)["assumed"]
    else:
        assert "install absent" in failure_of(result)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("import fiddle; rows = fiddle.build('run').rows", "install fiddle"),
        ("rows = len(open('configs/run.yaml').read())", "FileNotFoundError"),
        ("import simulator; rows = int(simulator.make().observation_width)", "install simulator"),
        ("import pickle; jax.jit(lambda w: w)(pickle.load(open('w.pkl', 'rb')))", "provide w.pkl"),
        ("import corpus; rows = len(corpus.load())", '--data "num_examples=?"'),
    ],
    ids=["config system", "config file", "size", "weights", "length of the data"],
)
def test_nothing_that_decides_a_shape_is_made_up(project, line, words):
    assert words in failure_of(run(project, f"{line}\njax.jit(jax.grad(lambda x: x.sum()))(jnp.ones((rows, 8)))"))


@pytest.mark.parametrize("fault", ["raise ConnectionError('could not download')", "__import__('time').sleep(600)"])
def test_an_installed_library_without_its_data_is_done_without(project, monkeypatch, fault):
    project.write("site-packages/feeds.py", f"def load(name):\n    {fault}\n")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site-packages"), prepend=":")
    result = run(project, CLASSIFIER + "    import feeds\n    loader = feeds.load('svhn').batch(4)" + ON_PAIRS)
    assert "(f32[4, 32, 32, 3], i32[4])" in step_of(result)["found"][0]
    assert remarks(result, "stood in for") == ["feeds"]


def test_the_project_s_own_package_is_found_and_never_stood_in_for(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/sizes.py", "ROWS = 24")
    project.model(
        "from pkg import sizes\njax.jit(jnp.dot)\njax.jit(lambda x: x @ x)(jnp.eye(sizes.ROWS))", "pkg/main.py"
    )
    assert project.observe("pkg/main.py").targets["<lambda>"]["matmul_flops"] == 2 * 24**3
    project.model("import pkg.typo", "pkg/main.py")
    assert "No module named 'pkg.typo'" in failure_of(project.observe("pkg/main.py"))


def test_an_evaluation_that_fails_is_reported_and_does_not_hide_the_step(project):
    evaluate = """
    import pictures
    loader = pictures.load("cifar10").batch(4)
    total = sum(jax.jit(lambda w, x: x.no_such_method())(weights, x) for x, _ in loader) / 2
    """
    result = run(project, CLASSIFIER + evaluate + ON_PAIRS)
    assert "no_such_method" in failure_of(result)
    assert result.targets["update"]["role"] == "training"


@pytest.mark.jaxes
@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("jax.tree_map(jnp.tanh, x)", "jax has `jax.tree_map` up to 0.5.3"),
        ("jax.nn.dot_product_attention(x, x, x, implementation='cudnn')", "fails on a TPU"),
    ],
    ids=["renamed", "cudnn"],
)
def test_a_fault_with_one_remedy_is_reported_and_the_step_is_still_checked(project, call, words):
    script = f"assert not hasattr(jax, 'tree_map')\njax.jit(jax.grad(lambda x: {call}.sum()))(jnp.ones((8, 2, 8)))"
    result = run(project, script)
    assert words in failure_of(result)
    assert (result.findings("TPU001")[0]["line"], result.targets["<lambda>"]["role"]) == (4, "training")


@pytest.mark.nnx
def test_modules_from_before_flax_0_12_are_run_with_its_switch(project):
    script = """
        from flax import nnx
        import rows
        class Stack(nnx.Module):
            def __init__(self):
                self.layers = [nnx.Linear(24, 24, rngs=nnx.Rngs(0))]
        model, step = Stack(), nnx.jit(lambda model, x: nnx.grad(lambda m: m.layers[0](x["rows"]).sum())(model))
        for batch in rows.load().batch(16):
            step(model, batch)
    """
    step = step_of(run(project, script))
    assert "{'rows': f32[16, 24]}" in step["found"][0]
    assert any(each.startswith("FLAX_PYTREE_MODULE=0") for each in step["assumed"])


def test_a_step_that_is_not_jitted_is_priced(project):
    result = run(
        project,
        """
        import rows
        def train_step(w, x):
            return w - jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
        w = jnp.ones((256, 128))
        for x in rows.load().batch(16):
            w = train_step(w, x)
        """,
    )
    assert (step_of(result)["name"], step_of(result)["matmul_flops"]) == ("train_step[eager]", 2 * 2 * 16 * 256 * 128)


def test_a_run_stops_once_its_training_step_is_steady(project):
    endless = "    import pictures\n    loader = (b for _ in range(10**9) for b in pictures.load('svhn').batch(4))"
    result = run(project, CLASSIFIER + endless + ON_PAIRS)
    assert step_of(result)["calls"] <= 17
    assert "steady" in remarks(result, "stopped")[0]


def test_a_loop_that_waits_for_more_than_an_epoch_is_stopped(project):
    loop = """
    import pictures
    batches = (each for each in pictures.load("svhn").batch(4))
    while True:
        for x, y in batches:
            weights = jax.jit(update)(weights, x, y)
    """
    result = run(project, CLASSIFIER + loop)
    assert step_of(result)["calls"] >= 8
    assert remarks(result, "stopped")[0].startswith("by itself")


def test_data_is_parsed():
    assert parse_data("{'x': bf16[8, 4], 'y': (i32[8], f32[])}, vocab_size=7") == (
        {"x": ArraySpec((8, 4), "bf16"), "y": (ArraySpec((8,), "i32"), ArraySpec((), "f32"))},
        {"vocab_size": 7},
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("i32[8, ?]", "still has a ?"),
        ("i32[8, T]", "T for a size"),
        ("int[8]", "for an array"),
        ("{'x': ", "not Python"),
    ],
)
def test_bad_data_is_refused(text, words):
    with pytest.raises(UsageError) as refusal:
        parse_data(text)
    assert words in str(refusal.value)
