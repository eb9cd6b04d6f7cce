"""TPU203 and TPU204 from the source: fresh functions and changing static values."""

import pytest

FIRES = {
    "each way to be fresh": """
        class Model:
            def forward(self, x): return x
        m = Model()
        for i in range(10):
            jax.jit(lambda x: x + i)(x)  # warning: TPU203
            jax.jit(m.forward)(x)  # warning: TPU203
            jax.jit(partial(f, w))(x)  # warning: TPU203
            jax.jit(jax.vmap(f))(w, x)  # warning: TPU203
            jax.pmap(lambda x: x)(x)  # warning: TPU203
            nnx.jit(f)(w, x)  # warning: TPU203
            eqx.filter_jit(partial(f, w))(x)  # warning: TPU203
    """,
    "factory": """
        from jax import jit as compiled
        def make(rate):
            @compiled  # warning: TPU203
            def update(w):
                return w * rate
            return update
        for rate in data:
            w = make(rate)(w)
    """,
    "method": """
        class Trainer:
            def update(self, batch):
                return jax.jit(jax.grad(f))(self.w, batch)  # warning: TPU203
            def fit(self):
                for batch in batches:
                    self.update(batch)
    """,
    "eager control flow": """
        def body(c, row): return c, row
        def roll(w):
            return lax.scan(lambda c, row: (c @ w, row), x, data)  # warning: TPU203
        for i in range(10):
            roll(w)
            lax.fori_loop(0, 3, lambda j, c: c + i, x)  # warning: TPU203
            lax.cond(x, lambda: 1, lambda: 2)  # warning: TPU203
            lax.map(body, x)  # warning: TPU203
    """,
    "optimizer": """
        from flax.training import train_state
        @eqx.filter_jit
        def update(w, tx): return w
        for rate in data:
            update(w, optax.adam(rate))  # warning: TPU203
            step(train_state.TrainState.create(params=w, tx=optax.sgd(rate)), x)  # warning: TPU203
    """,
    "static lambda and object": """
        class Config: pass
        apply = jax.jit(lambda g, x: x, static_argnums=0)
        for _ in range(10):
            apply(lambda x: x, x)  # warning: TPU203
            apply(Config(), x)  # warning: TPU203
    """,
    "static counter": """
        @partial(jax.jit, static_argnames=("count",))
        def update(w, count): return w
        for i, batch in enumerate(batches):
            update(w, i)  # warning: TPU204
            update(w, count=i + 1)  # warning: TPU204
    """,
    "static rate": """
        update = jax.jit(f, static_argnums=1)
        rate = 0.1
        for i in range(100):
            update(w, rate)  # warning: TPU204
            update(w, 0.1 * 0.99**i)  # warning: TPU204
            update(w, 0.5 * (1 + math.cos(math.pi * i / 100)))  # warning: TPU204
            update(w, 0.1 * min(1.0, i / 50))  # warning: TPU204
            update(w, float(optax.linear_schedule(1, 0, 100)(i)))  # warning: TPU204
            rate *= 0.99
    """,
    "static attribute": """
        class Trainer:
            def __init__(self):
                self.count = 0
            @partial(jax.jit, static_argnums=(0, 2))
            def update(self, w, count): return w
            def fit(self):
                for _ in batches:
                    self.update(w, self.count)  # warning: TPU204
                    self.count += 1
    """,
    "python number under filter_jit": """
        update = eqx.filter_jit(f)
        for i in range(100):
            update(w, i)  # warning: TPU204
    """,
    "static record and text": """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Config:
            rate: float
        update = jax.jit(f, static_argnums=1)
        for i in range(100):
            update(w, dataclasses.replace(Config(1.0), rate=1 / (i + 1)))  # warning: TPU204
            update(w, f"step {i}")  # warning: TPU204
    """,
    "method of a new optimizer": """
        for rate in data:
            jax.jit(optax.adam(rate).update)(w, x)  # warning: TPU203
    """,
    "a whole run for each setting": """
        for rate in (0.1, 0.2, 0.3, 0.4):
            update = jax.jit(optax.adam(rate).update)  # note: TPU203
            for batch in data:
                update(w, batch)
    """,
    "benchmark": """
        def benchmark():
            for n in data:
                jax.jit(lambda x: x * n)(x)  # note: TPU203
    """,
}

QUIET = {
    "the same function": """
        def body(c, row): return c, row
        for _ in range(10):
            jax.jit(f)(w, x), eqx.filter_jit(f)(w, x), jax.pmap(f)(w, x), jax.vmap(jax.jit(f))(w, x)
            lax.scan(body, w, x)
    """,
    "made once": """
        def fit():
            update = jax.jit(lambda w: w)
            for _ in range(10):
                update(w)
        fit()
    """,
    "cached": """
        @functools.lru_cache
        def make(n):
            return jax.jit(lambda x: x * n)
        table, update = {}, None
        for n in data:
            make(n)(x)
            if n not in table:
                table[n] = jax.jit(partial(f, n))
            table[n](x)
            if update is None:
                update = jax.jit(lambda x: x)
            update(x)
    """,
    "inside jit": """
        @jax.jit
        def g(x):
            for i in range(10):
                x = lax.scan(lambda c, row: (c, row), x, x)[0]
            return x
        for _ in range(10):
            g(x)
    """,
    "helper that may be jitted elsewhere": """
        def layers(x, ws):
            for w in ws:
                x = lax.scan(lambda c, row: (c @ w, row), x, x)[0]
    """,
    "traced counter": """
        for i in range(100):
            step(w, i), eqx.filter_jit(f)(w, jnp.asarray(i))
    """,
    "static values that repeat": """
        update = jax.jit(f, static_argnums=1)
        for i in range(100):
            update(w, i % 2), update(w, i > 10), update(w, "train"), update(w, model.width), update(w, len(data))
            for train in (True, False):
                update(w, train)
    """,
    "static records": """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Config:
            width: int
            def double(self): return 2 * self.width
        update = jax.jit(f, static_argnums=1)
        for _ in range(100):
            update(w, Config(3))
    """,
}


@pytest.mark.parametrize("case", FIRES)
def test_fires(case, marked):
    assert marked(FIRES[case])


@pytest.mark.parametrize("case", QUIET)
def test_stays_quiet(case, marked):
    assert not marked(QUIET[case])
