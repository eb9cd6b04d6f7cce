"""TPU202 from the source: arguments whose shape varies."""

import pytest

FIRES = {
    "short last batch": """
        rows = np.zeros((1000, 8))
        for i in range(0, len(rows), 128):
            step(w, rows[i : i + 128])  # warning: TPU202
    """,
    "short last batch, from a generator": """
        def cut(xs, size):
            order = np.random.permutation(len(xs))
            for start in range(0, xs.shape[0], size):
                yield {"x": jnp.asarray(xs[order[start : min(start + size, len(xs))]])}
        rng = np.random.default_rng(0)
        for batch in cut(rng.normal(size=(1000, 8)).astype(np.float32), 64):
            step(w, batch)  # warning: TPU202
    """,
    "short last batch, counted": """
        rows = jax.random.normal(jax.random.key(0), (1000, 8))
        for i in range(math.ceil(len(rows) / 64)):
            step(w, rows[i * 64 : (i + 1) * 64])  # warning: TPU202
    """,
    "short last batch, in a while loop": """
        rows, i = np.ones((1000, 8)), 0
        while i < len(rows):
            step(w, rows[i : i + 64])  # warning: TPU202
            i += 64
    """,
    "short last batch, from a class": """
        class Loader:
            def __init__(self, rows, size):
                self.rows, self.size = rows, size
            def __iter__(self):
                for i in range(0, len(self.rows), self.size):
                    yield self.rows[i : i + self.size], i
        for batch, _ in Loader(np.ones((100, 2)), 32):
            step(w, batch)  # warning: TPU202
    """,
    "data of unknown length": """
        def evaluate(rows, size):
            return [step(w, rows[i : i + size]) for i in range(0, len(rows), size)]  # note: TPU202
    """,
    "loaders that keep the remainder": """
        from torch.utils.data import DataLoader
        for images, labels in DataLoader(data, batch_size=32):
            step(w, images.numpy())  # note: TPU202
        for batch in data.batch(32).prefetch(2).as_numpy_iterator():
            step(w, batch["image"])  # note: TPU202
        for batch in np.array_split(np.ones((100, 2)), 7):
            step(w, batch)  # warning: TPU202
    """,
    "padded to the longest": """
        def collate(rows):
            longest = max(len(row) for row in rows)
            out = np.zeros((len(rows), longest), np.int32)
            for i, row in enumerate(rows):
                out[i, : len(row)] = row
            return out
        for rows in batches:
            step(w, collate(rows))  # warning: TPU202
    """,
    "padded to the longest, as lists": """
        for i in range(100):
            rows = data[i * 8 : i * 8 + 8]
            n = max(map(len, rows))
            step(w, jnp.array([row + [0] * (n - len(row)) for row in rows]))  # warning: TPU202
            step(w, np.stack([np.pad(row, (0, n - len(row))) for row in rows]))  # warning: TPU202
    """,
    "trimmed to the longest": """
        for tokens, lengths in batches:
            step(w, tokens[:, : int(lengths.max())])  # warning: TPU202
    """,
    "random lengths": """
        rng = np.random.default_rng(0)
        texts = [rng.integers(0, 9, size=rng.integers(5, 50)) for _ in range(99)]
        for text in texts:
            step(w, jnp.asarray(text)[None])  # warning: TPU202
    """,
    "grown outside": """
        tokens = jnp.zeros((1, 4))
        while tokens.shape[1] < 64:
            _, token = step(w, tokens)  # warning: TPU202
            tokens = jnp.concatenate([tokens, token[:, None]], axis=1)
    """,
    "cache that starts as None": """
        @jax.jit
        def decode(cache, k):
            return {"k": k if cache is None else jnp.concatenate([cache["k"], k])}
        cache = None
        for _ in range(20):
            cache = decode(cache, x)  # warning: TPU202
    """,
    "list of tokens": """
        def generate(prompt):
            tokens = list(prompt)
            for _ in range(20):
                tokens.append(step(w, jnp.array([tokens])))  # warning: TPU202
    """,
    "prefix": """
        for t in range(1, 50):
            jax.pmap(f)(w, x[:, :t])  # warning: TPU202
    """,
    "sizes written out": """
        for n in (17, 33, 50, 71):
            step(w, jnp.ones((n, 8)))  # warning: TPU202
    """,
    "filtered on the host": """
        for batch in batches:
            batch = np.asarray(batch)
            step(w, batch[batch > 0])  # warning: TPU202
    """,
    "rank from the data": """
        for _ in range(20):
            u, s = step(w, x)
            rank = int((s > 1e-3).sum())  # note: TPU601
            step(w, u[:, :rank])  # warning: TPU202
    """,
    "grown eagerly": """
        out = jnp.zeros(0)
        for batch in batches:
            out = jnp.append(out, batch)  # warning: TPU202
    """,
    "slice object": """
        rows = np.ones((1000, 8))
        for i in range(-(-len(rows) // 48)):
            step(w, rows[slice(i * 48, (i + 1) * 48)])  # warning: TPU202
    """,
    "array of lengths": """
        for n in np.random.randint(5, 60, size=40):
            step(w, jnp.ones((1, int(n))))  # warning: TPU202
    """,
    "tokenizer": """
        for texts in batches:
            step(w, model(texts, padding=True, return_tensors="np")["ids"])  # warning: TPU202
            step(w, model(texts, padding=True, pad_to_multiple_of=128, return_tensors="np")["ids"])
    """,
    "cache for each layer": """
        @jax.jit
        def decode(caches, k):
            return [jnp.concatenate([cache, k], 1) for cache in caches]
        caches = [jnp.zeros((1, 0)) for _ in range(2)]
        for _ in range(16):
            caches = decode(caches, x)  # warning: TPU202
    """,
    "cache in an NNX module": """
        class Attention(nnx.Module):
            def __init__(self):
                self.keys = nnx.Cache(jnp.zeros((1, 0)))
            def __call__(self, k):
                self.keys.value = jnp.concatenate([self.keys.value, k], 1)
        decode, layer = nnx.jit(lambda layer, k: layer(k)), Attention()
        for _ in range(16):
            decode(layer, x)  # warning: TPU202
    """,
    "first pass apart": """
        for t in range(30):
            cache = x if t == 0 else jnp.concatenate([cache, x])
            step(w, cache)  # warning: TPU202
    """,
}

QUIET = {
    "whole batches": """
        rows = np.zeros((1024, 8))
        for i in range(0, len(rows), 128):
            step(w, rows[i : i + 128])
    """,
    "remainder dropped": """
        def evaluate(rows, size):
            for i in range(0, len(rows) - size + 1, size):
                step(w, rows[i : i + size])
            for i in range(len(rows) // size):
                step(w, rows[i * size : (i + 1) * size])
            for i in range(0, len(rows) // size * size, size):
                step(w, rows[i : i + size])
        evaluate(np.ones((1000, 2)), 64)
        evaluate(data, model.size)
    """,
    "remainder skipped or padded": """
        rows = np.zeros((1000, 8))
        for i in range(0, 1000, 128):
            batch = rows[i : i + 128]
            if len(batch) < 128:
                break
            step(w, batch)
        for i in range(0, 1000, 128):
            if i + 128 > 1000:
                continue
            step(w, rows[i : i + 128])
        for i in range(0, 1000, 128):
            batch = rows[i : i + 128]
            step(w, np.pad(batch, ((0, 128 - len(batch)), (0, 0))))
            step(w, jnp.concatenate([batch, jnp.zeros((128 - batch.shape[0], 8))]))
    """,
    "loaders that drop the remainder": """
        from torch.utils.data import DataLoader
        for batch in DataLoader(data, batch_size=32, drop_last=True):
            step(w, batch)
        for batch in data.batch(32, drop_remainder=True):
            step(w, batch)
        for batch in data.repeat().batch(32):
            step(w, batch)
    """,
    "buckets": """
        for rows in batches:
            n = max(len(row) for row in rows)
            step(w, np.zeros((8, (n + 127) // 128 * 128)))
            step(w, np.zeros((8, 2 ** math.ceil(math.log2(n)))))
            step(w, np.zeros((8, int(np.ceil(n / 64)) * 64)))
            step(w, np.zeros((8, next(b for b in (64, 128, 256) if b >= n))))
            step(w, np.zeros((8, n + -n % 64)))
            step(w, np.zeros((8, 1 << (n - 1).bit_length())))
            step(w, np.stack([np.pad(row, (0, 256 - len(row))) for row in rows]))
        for n in (64, 128, 256, 512):
            step(w, x[:, :n])
        for i in range(4):
            step(w, x[:, : (i + 1) * 128])
    """,
    "data padded first, or the last start moved back": """
        rows = np.ones((1000, 3))
        padded = np.pad(rows, ((0, 24), (0, 0)))
        for i in range(0, len(padded), 64):
            step(w, padded[i : i + 64])
        for i in range(0, 1000, 64):
            start = min(i, 1000 - 64)
            step(w, rows[start : start + 64])
    """,
    "rounded up by a loop": """
        for rows in batches:
            n = max(map(len, rows))
            while n % 16:
                n += 1
            step(w, np.zeros((8, n)))
    """,
    "windows": """
        tokens = jnp.zeros((1, 64))
        for t in range(100):
            _, token = step(w, tokens)
            step(w, x[:, t : t + 16]), step(w, x[t]), step(w, x.at[:t].set(0))
            start = np.random.randint(0, 100)
            step(w, x[start : start + 16])
            tokens = jnp.concatenate([tokens[:, 1:], token], axis=1)
    """,
    "tokens padded to a fixed length": """
        tokens = [1]
        for _ in range(20):
            tokens.append(step(w, jnp.array(tokens + [0] * (64 - len(tokens)))))
    """,
    "buffer that is emptied": """
        def cut():
            held = []
            for row in data:
                held.append(row)
                if len(held) == 32:
                    yield np.stack(held)
                    held = []
        for batch in cut():
            step(w, batch)
    """,
    "built by an inner loop": """
        for _ in range(100):
            rows = []
            for _ in range(32):
                rows.append(np.ones(8))
            step(w, np.stack(rows))
    """,
    "layers that concatenate": """
        class Dense(nnx.Module):
            def __call__(self, x):
                for layer in self.layers:
                    x = jnp.concatenate([x, layer(x)], -1)
                return x
        Dense()(jnp.ones(3))
    """,
}


@pytest.mark.parametrize("case", FIRES)
def test_fires(case, marked):
    assert marked(FIRES[case])


@pytest.mark.parametrize("case", QUIET)
def test_stays_quiet(case, marked):
    assert not marked(QUIET[case])
