"""What a run sees around the step: the host's share of each turn, the arrays that are kept, and eager rounding."""

import pytest

MESH = "rows = jax.NamedSharding(jax.make_mesh((8,), ('data',)), jax.P('data'))\n"


def observed(project, code, *options):
    found = project.observe(*options, "train.py").findings(code)
    return {finding["line"]: finding for finding in found if finding["basis"] == "observed"}


def graded(found):
    return {line: finding["severity"] for line, finding in found.items()}


@pytest.mark.parametrize(("rows", "severity"), [(128, "warning"), (2**17, "note")])
def test_eager_ops_count_once_for_each_leaf_and_a_long_step_hides_them(project, rows, severity):
    project.script(f"""
        total = weights = [jnp.ones((128, 128))] * 24
        big = jax.jit(lambda x: (jnp.ones(({rows}, 128)) @ x @ jnp.ones((128, 4096)) @ jnp.ones((4096, 4096))).sum())
        for i in range(8):
            big(x)
            total = jax.tree.map(jnp.add, total, weights)
    """)
    (finding,) = observed(project, "TPU602").values()
    assert (finding["cost"]["ops_per_step"], finding["severity"]) == (24, severity)


@pytest.mark.parametrize(
    "between",
    [
        "images = images * 2",
        "Collator()([1, 2])",
    ],
)
def test_a_few_eager_ops_matter_on_large_arrays_and_in_a_collator(project, between):
    project.script(f"""
        class Collator:
            def __call__(self, examples):
                return jnp.roll(jnp.ones(2) * np.array(examples), 1)
        images = jnp.ones((1024, 224, 224, 3))
        for i in range(8):
            step(x)
            {between}
    """)
    assert list(graded(observed(project, "TPU602")).values()) == ["warning"]


def test_a_collator_is_checked_though_nothing_in_view_calls_it(project):
    project.model("""
        import numpy as np
        class DataCollatorForMasking:
            def __call__(self, examples):
                return jnp.where(np.stack(examples) == -100, 0, 1)
        def collate_fn(examples):
            return jnp.stack([jnp.asarray(each) for each in examples])
        def numpy_collate(examples):
            return jnp.asarray(np.stack(examples))
    """)
    assert sorted(project.check("--no-trace", "model.py").alarms) == [("TPU602", 6), ("TPU602", 8)]


@pytest.mark.nnx
@pytest.mark.parametrize(
    ("call", "rows", "expected"),
    [
        ("nnx.jit(forward)", 8, {8: "warning"}),
        ("jax.jit(forward)", 8, {8: "warning"}),
        ("nnx.jit(forward)", 2**20, {}),
    ],
)
def test_a_module_walk_is_set_against_the_step(project, call, rows, expected):
    project.model(
        f"""
        from flax import nnx
        model = nnx.Sequential(*(nnx.Linear(128, 128, rngs=rngs) for rngs in [nnx.Rngs(0)] * 60))
        forward = lambda model, x: model(x)
        step, x = {call}, jnp.ones(({rows}, 128))
        for i in range(6):
            x = step(model, x)
    """,
        "train.py",
    )
    assert graded(observed(project, "TPU604")) == expected


def test_large_transfers(project):
    project.script(
        MESH
        + """
weights, batch = np.zeros((4096, 4096), "float32"), np.zeros((8192, 1024), "float32")
placed = jax.device_put(batch, rows)
layer, logits = jax.jit(lambda weights, x: x @ weights), jax.jit(lambda x: x @ jnp.ones((1024, 8192)))
total, mapped = jax.jit(jnp.sum, in_shardings=rows), jax.pmap(jnp.sum)
sharded = jax.jit(lambda x: x.sum(), in_shardings=rows)
for i in range(6):
    layer(weights, np.ones((8, 4096), "float32"))
    np.asarray(logits(placed))
    sharded(jnp.asarray(batch))
    mapped(jnp.asarray(batch).reshape(8, 1024, 1024))
    sharded(jax.device_put(batch, rows))
    mapped(batch.reshape(8, 1024, 1024))
    float(sharded(placed))
jax.device_get(logits(placed))
"""
    )
    found = observed(project, "TPU605", "--tpu", "v5e-8")
    assert {line: (each["cost"]["reason"], each["cost"]["bytes"] >> 20) for line, each in found.items()} == {
        13: ("weights", 64),
        14: ("fetch", 32),
        15: ("through one device", 32),
        16: ("through one device", 32),
    }
    assert set(graded(found).values()) == {"warning"}


def test_results_that_pile_up(project):
    project.script("""
        import collections
        big = jax.jit(lambda x: (jnp.ones((2**18, 128)) @ x, x.sum()))
        class History:
            def __init__(self):
                self.logits = []
        everything, losses, recent, history = [], [], collections.deque(maxlen=4), History()
        for i in range(40):
            logits, loss = big(x)
            everything.append({"logits": logits})
            losses.append(loss)
            recent.append(logits + 1)
            history.logits.append(logits * 2)
    """)
    found = observed(project, "TPU504")
    assert graded(found) == {13: "warning", 16: "warning"}
    assert found[13]["cost"]["bytes_per_step"] == 2**18 * 128 * 4


@pytest.mark.parametrize(("then", "expected"), [("pass", {7: "warning"}), ("del whole", {})])
def test_the_unsharded_copy_of_sharded_state(project, then, expected):
    project.script(
        MESH
        + f"""
whole = [jnp.ones((32768, 32768)) for _ in range(3)]
params = jax.device_put(whole, rows)
{then}
train = jax.jit(lambda params: [w @ w for w in params])
for i in range(4):
    train(params)
"""
    )
    assert graded(observed(project, "TPU504", "--tpu", "v5e-8")) == expected


def test_state_that_jitted_calls_make_on_one_device_adds_up(project):
    project.script("""
        params = jax.jit(lambda: jnp.ones((49152, 32768)))()
        moments = [jnp.zeros_like(params), jnp.zeros_like(params)]
        step(x)
    """)
    assert list(graded(observed(project, "TPU501", "--tpu", "v5e-8")).values()) == ["warning"]


def test_rounding_outside_jit(project):
    project.script("""
        rates = 10000.0 ** (-jnp.arange(64) / 64)
        positions = jnp.arange(1024, dtype=jnp.bfloat16)
        merged = jnp.sin(positions[:, None] * rates)
        narrow = rates.astype(jnp.bfloat16)
        magnified = jnp.cos(jnp.arange(1024.0)[:, None] * narrow)
        short = jnp.sin(jnp.arange(256, dtype=jnp.bfloat16)[:, None] * rates)
        sound = jnp.sin(jnp.arange(1024.0)[:, None] * rates).astype(jnp.bfloat16)
        data = jnp.arange(4096, dtype=jnp.bfloat16).reshape(64, 64)
        loss, total, wide = jax.jit(lambda x: x.sum().astype(jnp.bfloat16)), 0.0, jnp.zeros(())
        for i in range(100):
            total += loss(x)
            wide += loss(x)
    """)
    found = observed(project, "TPU9")
    assert {line: (each["code"], each["severity"]) for line, each in found.items()} == {
        6: ("TPU901", "warning"),
        8: ("TPU902", "warning"),
        15: ("TPU903", "warning"),
    }


def test_a_total_between_calls_is_a_warning_once_it_has_many_terms(project):
    project.script("""
        long = jax.jit(lambda total, x: total + (x @ x).astype(total.dtype))
        short = jax.jit(lambda total, x: total + (x @ x).astype(total.dtype))
        epoch = zeros = jnp.zeros((128, 128), jnp.bfloat16)
        for i in range(16):
            batch = zeros
            for j in range(4):
                epoch, batch = long(epoch, x), short(batch, x)
    """)
    found = project.observe("train.py").findings("TPU903")
    assert [(each["line"], each["severity"], each["cost"]["terms"]) for each in found] == [
        (5, "warning", 64),
        (6, "note", None),
    ]
