"""TPU601, TPU602 and TPU603 from the source: the host holds up the device."""

import pytest

FIRES = {
    "each read": """
        import logging, wandb
        losses = np.zeros(99)
        for i, batch in enumerate(batches):
            w, loss = step(w, batch)
            float(loss)  # warning: TPU601
            loss.mean().item()  # warning: TPU601
            np.asarray(loss)  # warning: TPU601
            print("loss", loss)  # warning: TPU601
            text = f"{loss:.3f}"  # warning: TPU601
            jax.device_get(loss)  # warning: TPU601
            loss.block_until_ready()  # warning: TPU601
            logging.info("%f", loss)  # warning: TPU601
            wandb.log({"loss": loss})  # warning: TPU601
            losses[i] = loss  # warning: TPU601
            if jnp.isnan(loss):  # warning: TPU601
                break
    """,
    "metrics in a helper": """
        @nnx.jit
        def update(model, batch):
            return {"loss": model(batch), "accuracy": model(batch)}
        def log(metrics):
            return {name: float(value) for name, value in metrics.items()}  # warning: TPU601
        def fit():
            for epoch in range(3):
                for batch in batches:
                    metrics = update(model, batch)
                    log(metrics)
                    jax.tree.map(lambda leaf: leaf.item(), metrics)  # warning: TPU601
    """,
    "convergence test": """
        error = 1.0
        while error > 1e-6:  # warning: TPU601
            w, error = step(w, x)
    """,
    "method": """
        class Trainer:
            def __init__(self):
                self.update = jax.pmap(self._update)
            def _update(self, batch): return batch
            def fit(self):
                for batch in batches:
                    print(self.update(batch)[0])  # warning: TPU601
    """,
    "environment": """
        for _ in range(1000):
            x = model.env.step(int(step(w, x)[1]))  # note: TPU601
    """,
    "many steps in one call": """
        epoch = jax.jit(lambda w: lax.scan(step, w, data))
        for _ in range(100):
            w, losses = epoch(w)
            print(losses)  # note: TPU601
    """,
    "jnp in a generator": """
        def load():
            for _ in range(100):
                batch = jnp.asarray(np.ones((8, 8)))
                batch = batch / 255  # warning: TPU602
                yield jnp.flip(batch)
        for batch in load():
            step(w, batch)
    """,
    "jnp for each example": """
        def get_batch(rows):
            return jnp.stack([jnp.asarray(row) for row in rows])  # warning: TPU602
        for rows in batches:
            step(w, get_batch(rows))
    """,
    "jnp in a dataset": """
        from torch.utils.data import DataLoader, Dataset
        class Images(Dataset):
            def __getitem__(self, i):
                return jnp.asarray(self.rows[i]) / 255  # warning: TPU602
        def collate(rows):
            return jnp.stack(rows)  # warning: TPU602
        loader = DataLoader(Images(), collate_fn=collate)
    """,
    "callbacks": """
        from jax import debug
        from jax.experimental import io_callback
        def report(x):
            debug.print("{}", x)  # warning: TPU603
        @eqx.filter_jit
        def g(x):
            report(x)
            io_callback(print, None, x)  # warning: TPU603
            return lax.fori_loop(0, 9, lambda i, c: jax.pure_callback(np.sin, c, c), x)  # warning: TPU603
    """,
    "callback in a module": """
        class Net(nn.Module):
            def __call__(self, x):
                jax.debug.print("{}", x)  # warning: TPU603
        from flax.training.train_state import TrainState
        state = TrainState.create(apply_fn=Net().apply, params=w)
        jax.jit(lambda state, x: state.apply_fn(state.params, x))(state, x)
    """,
    "callback in nnx.scan": """
        @nnx.scan(in_axes=(nnx.Carry, 0))
        def layers(x, layer):
            jax.debug.print("{}", x)  # warning: TPU603
    """,
    "odd batches skipped": """
        for batch in batches:
            if len(batch) < 32:
                continue
            try:
                w, loss = step(w, batch)
            except ValueError:
                continue
            print(loss)  # warning: TPU601
    """,
}

QUIET = {
    "now and then": """
        def fit(every):
            count = 0
            for i, batch in enumerate(batches):
                _, loss = step(w, batch)
                count += 1
                if count % 100 == 0:
                    print(loss)
                if i % every == 0 and loss < 1:
                    break
                i % 10 == 0 and print(loss)
                if i % 50:
                    continue
                print(float(loss))
    """,
    "logger that counts": """
        class Logger:
            def __init__(self):
                self.calls = 0
            def log(self, loss):
                self.calls += 1
                if self.calls % 100 != 0:
                    return
                print(loss)
        logger = Logger()
        for batch in batches:
            logger.log(step(w, batch)[1])
    """,
    "once an epoch": """
        for epoch in range(100):
            total, losses = 0, []
            for batch in batches:
                w, loss = step(w, batch)
                total += loss
                losses.append(loss)
                print(loss.shape, len(losses))
            print(float(total), [float(each) for each in losses], step(w, x))
    """,
    "one step behind": """
        last = None
        for batch in batches:
            w, loss = step(w, batch)
            if last is not None:
                print(last)
            last = loss
    """,
    "timing": """
        for _ in range(100):
            step(w, x)[0].block_until_ready()
        for batch in batches:
            start = time.perf_counter()
            jax.block_until_ready(step(w, batch))
    """,
    "a few steps under a profiler or a clock": """
        keys = jax.random.split(jax.random.key(0), 10)
        jax.profiler.start_trace("trace")
        for i in range(10):
            jax.block_until_ready(step(w, keys[i]))
    """,
    "evaluation on each split": """
        sets = {name: data for name in ("train", "test")}
        for name, rows in sets.items():
            print(step(w, rows))
    """,
    "loader that only sends": """
        def load():
            for _ in range(100):
                yield jnp.asarray(np.ones((8, 8)) / 255), jax.device_put(np.ones(8))
        for batch in load():
            step(w, batch)
    """,
    "data made on the device": """
        def get_batch(key):
            return jnp.sin(jax.random.normal(key, (8, 8))) * 2
        for key in data:
            step(w, get_batch(key))
    """,
    "guarded callbacks": """
        DEBUG = False
        @partial(jax.jit, static_argnames="verbose")
        def g(x, verbose):
            if DEBUG:
                jax.debug.print("{}", x)
            if verbose:
                jax.debug.print("{}", x)
            lax.cond(x > 0, lambda: jax.debug.print("{}", x), lambda: None)
        jax.debug.print("{}", x)
    """,
    "first step only": """
        for i, batch in enumerate(batches):
            w, loss = step(w, batch)
            if i == 0:
                print(loss)
            if i > 0 and i % 10 == 0:
                print(loss)
    """,
    "grid of settings": """
        for a, b in [(a, b) for a in (1, 2, 3) for b in (4, 5)]:
            step(a, b)[0].block_until_ready()
    """,
}


@pytest.mark.parametrize("case", FIRES)
def test_fires(case, marked):
    assert marked(FIRES[case])


@pytest.mark.parametrize("case", QUIET)
def test_stays_quiet(case, marked):
    assert not marked(QUIET[case])


def test_a_short_script_and_a_stream_are_notes(marked):
    marked("""
        for i in range(50):
            w, loss = step(w, x)
            print(loss)  # note: TPU601
        for epoch in range(10):
            for i in range(50):
                w, loss = step(w, x)
                print(loss)  # warning: TPU601
        def stream(w, x):
            while True:
                w, loss = step(w, x)
                yield float(loss)  # note: TPU601
    """)


def test_the_reads_of_one_step_are_one_finding_until_each_is_silenced(project):
    code = """
        step = jax.jit(lambda w: (w @ w, w.sum(), w.max()))
        w = jnp.ones((8, 8))
        for _ in range(1000):
            w, loss, largest = step(w)
            print(float(loss)){}
            print(float(largest))
    """
    project.model(code.format(""))
    (finding,) = project.check("--no-trace").findings("TPU601")
    assert (finding["line"], finding["related"][-1]["line"]) == (7, 8)
    project.model(code.format("  # tpulint: ignore[TPU601]"))
    assert project.check("--no-trace").alarms == [("TPU601", 8)]
