"""TPU201 from the source: shapes and branches that depend on the data."""

import pytest

FIRES = {
    "each construct": """
        @jax.jit
        def g(x, n):
            a = x[x > 0]  # error: TPU201
            b = jnp.nonzero(x)  # error: TPU201
            c = jnp.where(x > 0)  # error: TPU201
            d = jnp.unique(x)  # error: TPU201
            e = x[:n]  # error: TPU201
            h = jnp.zeros((x.sum(), 3))  # error: TPU201
            i = jnp.arange(n)  # error: TPU201
            j = jnp.repeat(x, n)  # error: TPU201
            k = jnp.bincount(x)  # error: TPU201
            m = jax.ops.segment_sum(x, n)  # error: TPU201
            o = [x for _ in range(n)]  # error: TPU201
            p = float(x.sum())  # error: TPU201
            if jnp.any(jnp.isnan(x)):  # error: TPU201
                return x
    """,
    "mask made by its dtype": """
        @jax.jit
        def g(x, keep):
            a = x[jnp.asarray(keep, dtype=bool)]  # error: TPU201
            b = x[jnp.asarray(keep, dtype=jnp.bool)]  # error: TPU201
            c = x[jnp.asarray(keep, dtype=np.bool_)]  # error: TPU201
            d = x[keep.astype(np.bool)]  # error: TPU201
    """,
    "mask made by the caller": """
        g = jax.jit(lambda x, keep: x[keep])  # error: TPU201
        g(x, np.arange(8) > 3)
    """,
    "helper under grad": """
        def loss(w, batch):
            keep = batch["labels"].astype(bool)
            return w[keep & ~jnp.isnan(w)].mean()  # error: TPU201
        @partial(jax.jit, donate_argnums=0)
        def update(w, batch):
            return jax.value_and_grad(loss)(w, batch)
    """,
    "linen module": """
        class Router(nn.Module):
            @nn.compact
            def __call__(self, x):
                return x[jnp.argmax(x, -1) == 0]  # error: TPU201
        router = Router()
        forward = jax.jit(lambda params, x: router.apply(params, x))
    """,
    "nnx module": """
        class Router(nnx.Module):
            def __call__(self, x):
                return x[x > 0]  # error: TPU201
        @nnx.jit
        def forward(model, x):
            return model(x)
        forward(Router(), x)
    """,
    "filter_jit of unknown arguments": """
        @eqx.filter_jit
        def g(x):
            return jnp.unique(x)  # warning: TPU201
    """,
    "scan body": """
        def body(carry, row):
            return carry + row[row > 0].sum(), None  # error: TPU201
        def total(rows):
            return lax.scan(body, 0.0, rows)
    """,
    "under a flag": """
        @partial(jax.jit, static_argnames="dense")
        def g(x, dense):
            if dense:
                return x
            return x[x > 0]  # note: TPU201
    """,
    "eager loop": """
        for batch in batches:
            w, scores = step(w, batch)
            kept = scores[scores > 0.5]  # warning: TPU201
    """,
}

QUIET = {
    "fixed forms": """
        @jax.jit
        def g(x, index, mask=None):
            a = jnp.where(x > 0, x, 0), jnp.nonzero(x, size=3), jnp.unique(x, size=3), jnp.bincount(x, length=4)
            b = x[index], x[jnp.asarray(x > 0, int)], x[np.arange(8) > 3]
            c = x[: x.shape[0] // 2], jnp.zeros(x.shape), jnp.arange(len(x))
            if x.ndim == 2 and x.shape[0] > 1 and mask is not None and x.dtype == jnp.float32:
                return x.reshape(x.shape[0], -1), int(np.prod(x.shape))
    """,
    "static arguments": """
        @partial(jax.jit, static_argnums=(1,), static_argnames=["train"])
        def g(x, n, train):
            return x[:n] if train and n > 2 else jnp.zeros(n)
        h = jax.jit(partial(lambda n, x, k: x[:n][:k], 3, k=2))
    """,
    "python values under filter_jit": """
        @eqx.filter_jit
        def g(x, n, train):
            return x[:n] if train and n > 2 else x
        g(x, 3, True)
    """,
    "fields that may be static": """
        @jax.jit
        def g(state, x):
            if state.use_bias and state.width > 3:
                return x[: state.width]
    """,
    "eager, once": """
        x = jnp.arange(8)
        print(x[x > 3])
    """,
    "numpy in a loop": """
        for batch in batches:
            batch = np.asarray(batch)
            print(batch[batch > 0])
    """,
}


@pytest.mark.parametrize("case", FIRES)
def test_fires(case, marked):
    assert marked(FIRES[case])


@pytest.mark.parametrize("case", QUIET)
def test_stays_quiet(case, marked):
    assert not marked(QUIET[case])
