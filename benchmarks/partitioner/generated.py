"""Seeded sharded programs for 8 devices: a few common layers, under one of the usual ways to shard them."""

import random

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

BOTH = ("data", "model")
# The mesh, and the mesh axes of each logical axis. `width` is a weight's, and `features` an activation's.
STRATEGIES = {
    "data": ((8, 1), {"batch": "data"}),
    "fsdp": ((8, 1), {"batch": "data", "width": "data"}),
    "fsdp on outputs": ((8, 1), {"batch": "data", "hidden": "data", "vocab": "data"}),
    "hybrid fsdp": ((2, 4), {"batch": BOTH, "width": "model"}),
    "tensor": ((2, 4), {"batch": "data", "hidden": "model", "heads": "model", "vocab": "model"}),
    "fsdp and tensor": ((4, 2), {"batch": "data", "width": "data", "hidden": "model", "heads": "model"}),
    "split features": ((4, 2), {"batch": "data", "width": "data", "hidden": "model", "features": "model"}),
    "sequence": ((4, 2), {"batch": "data", "time": "model", "hidden": "model", "heads": "model", "vocab": "model"}),
    "context": ((2, 4), {"batch": "data", "time": "model", "width": "data"}),
    "experts": ((2, 4), {"batch": BOTH, "experts": "model", "width": "data"}),
}


def norm(x):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


class Model:
    """Each layer gives its weights' logical axes, and a function of those weights and `[batch, time, features]`."""

    def __init__(self, seed, make_mesh):
        self.random = pick = random.Random(seed)
        self.strategy = pick.choice(list(STRATEGIES))
        shape, self.rules = STRATEGIES[self.strategy]
        self.mesh = make_mesh(shape, BOTH)
        width = pick.choice([64, 128, 256])
        self.sizes = {
            "batch": pick.choice([16, 32, 64]),
            "time": pick.choice([16, 64, 144]),
            "width": width,
            "features": width,
            "hidden": width * pick.choice([2, 4]),
            "vocab": pick.choice([192, 1024]),
            "heads": 8,
            "head": width // 8,
            "experts": 8,
        }
        self.constrains = pick.choice(["nothing", "inputs", "layers", "everything"])

    def sharding(self, *axes):
        spec, used = [], set()
        for axis in axes:
            names = self.rules.get(axis, ())
            names = tuple(name for name in ((names,) if isinstance(names, str) else names) if name not in used)
            used.update(names)
            spec.append(names or None)
        return NamedSharding(self.mesh, P(*spec))

    def array(self, *axes, dtype="float32"):
        shape = [self.sizes.get(axis, axis) for axis in axes]
        return jax.ShapeDtypeStruct(shape, dtype, sharding=self.sharding(*axes))

    def constrain(self, x, *axes, at=("everything",)):
        return lax.with_sharding_constraint(x, self.sharding(*axes)) if self.constrains in at else x

    def mlp(self):
        def apply(w, x):
            h = self.constrain(jax.nn.gelu(norm(x) @ w[0] + w[1]), "batch", None, "hidden")
            return x + h @ w[2]

        return [("width", "hidden"), ("hidden",), ("hidden", "width")], apply

    def gated(self):
        def apply(w, x):
            y = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * w[3]
            return x + (jax.nn.silu(y @ w[0]) * (y @ w[1])) @ w[2]

        return [("width", "hidden"), ("width", "hidden"), ("hidden", "width"), (self.sizes["width"],)], apply

    def flat_mlp_with_dropout(self):
        def apply(w, x):
            h = jax.nn.relu(x.reshape(-1, x.shape[-1]) @ w[0])
            h = jnp.where(jax.random.bernoulli(jax.random.key(0), 0.9, h.shape), h / 0.9, 0)
            return x + (h @ w[1]).reshape(x.shape)

        return [("width", "hidden"), ("hidden", "width")], apply

    def attention(self):
        rotates = self.random.random() < 0.5

        def rotate(x):
            a, b = jnp.split(x, 2, -1)
            angles = jnp.arange(x.shape[1])[:, None, None] * 0.9 ** jnp.arange(a.shape[-1])
            sin, cos = jnp.sin(angles), jnp.cos(angles)
            return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1) if rotates else x

        def apply(w, x):
            q, k, v = (jnp.einsum("btd,dhe->bthe", norm(x), each) for each in w[:3])
            q, k, v = (self.constrain(each, "batch", None, "heads") for each in (rotate(q), rotate(k), v))
            scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), jnp.einsum("bqhe,bkhe->bhqk", q, k), -1e9)
            return x + jnp.einsum("bthe,hed->btd", jnp.einsum("bhqk,bkhe->bqhe", jax.nn.softmax(scores), v), w[3])

        return [("width", "heads", "head")] * 3 + [("heads", "head", "width")], apply

    def fused_attention(self):
        def apply(w, x):
            parts = jnp.split(norm(x) @ w[0], 2, -1)
            q, k = (each.reshape(*x.shape[:2], 8, -1).swapaxes(1, 2) for each in parts)
            mixed = (jax.nn.softmax(q @ k.swapaxes(2, 3)) @ k).swapaxes(1, 2).reshape(*x.shape[:2], -1)
            return x + jnp.tile(mixed, 2) @ w[1]

        return [("width", "hidden"), ("hidden", "width")], apply

    def experts(self):
        def apply(w, x):
            gates, chosen = lax.top_k(jax.nn.softmax(x @ w[0]), 2)
            shares = (jax.nn.one_hot(chosen, 8) * gates[..., None]).sum(2)
            h = self.constrain(jax.nn.relu(jnp.einsum("btd,edf->ebtf", x, w[1])), "experts", "batch", None, "hidden")
            return x + jnp.einsum("ebtd,bte->btd", jnp.einsum("ebtf,efd->ebtd", h, w[2]), shares)

        return [("width", 8), ("experts", "width", "hidden"), ("experts", "hidden", "width")], apply

    def convolution(self):
        def apply(w, x):
            h = lax.conv_general_dilated(x, w[0], (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))
            return x + jax.nn.relu(h - h.mean((0, 1))) @ w[1]

        return [(3, "width", "hidden"), ("hidden", "width")], apply

    def recurrence(self):
        def apply(w, x):
            def step(h, row):
                h = jnp.tanh(row + jnp.tanh(h @ w[0]) @ w[1])
                return h, h

            return lax.scan(step, jnp.zeros_like(x[:, 0]), x.swapaxes(0, 1))[1].swapaxes(0, 1)

        return [("width", "hidden"), ("hidden", "width")], apply

    def shift_and_cumsum(self):
        def apply(w, x):
            shifted = jnp.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :-1]
            return x + jnp.cumsum(jnp.tanh((x + shifted) @ w[0]), 1) @ w[1]

        return [("width", "hidden"), ("hidden", "width")], apply

    def low_rank(self):
        def apply(w, x):
            return x + jnp.tanh(x @ lax.stop_gradient(w[0]) + x @ w[1] @ w[2]) @ w[3]

        return [("width", "hidden"), ("width", 8), (8, "hidden"), ("hidden", "width")], apply

    def layer(self):
        pick = self.random
        kinds = [self.mlp, self.gated, self.attention] * 2 + [self.flat_mlp_with_dropout, self.fused_attention]
        kind = pick.choice(
            [*kinds, self.experts, self.convolution, self.recurrence, self.shift_and_cumsum, self.low_rank]
        )
        axes, plain = kind()
        is_scanned, is_checkpointed = pick.random() < 0.25, pick.random() < 0.25

        def apply(w, x):
            return self.constrain(plain(w, x), "batch", "time", "features", at=("layers", "everything"))

        def scanned(w, x):
            return lax.scan(lambda x, w: (once(w, x), None), x, w)[0]

        once = jax.checkpoint(apply) if is_checkpointed else apply
        name = "scanned " * is_scanned + "checkpointed " * is_checkpointed + kind.__name__
        return name, [self.array(*[3] * is_scanned, *each) for each in axes], scanned if is_scanned else once


def generate(seed, make_mesh):
    """A description, a function and its arguments. `make_mesh` takes a shape and the names of the axes."""
    model = Model(seed, make_mesh)
    pick = model.random
    names, weights, layers = zip(*(model.layer() for _ in range(pick.choice([1, 2, 2, 3]))))
    source = pick.choice(["lookup", "lookup", "one-hot", "features"])
    head = pick.choice(["integer labels", "one-hot labels", "tied", "pooled", "squares"])
    use = pick.choice(["sgd", "sgd", "adam", "accumulation", "inference"])
    params = {"layers": weights, "table": model.array("vocab", "width"), "head": model.array("width", "vocab")}
    tokens = model.array("batch", "time", dtype="int32")
    inputs = model.array("batch", "time", "features") if source == "features" else tokens

    def loss(params, x, labels):
        if source != "features":
            table = params["table"]
            x = jnp.take(table, x, axis=0) if source == "lookup" else jax.nn.one_hot(x, len(table)) @ table
        x = model.constrain(x, "batch", "time", "features", at=("inputs", "layers", "everything"))
        for layer, w in zip(layers, params["layers"]):
            x = layer(w, x)
        if head == "squares":
            return jnp.square(x).mean()
        if head == "pooled":
            return optax.softmax_cross_entropy_with_integer_labels(x.mean(1) @ params["head"], labels[:, 0]).mean()
        logits = norm(x) @ (params["table"].T if head == "tied" else params["head"])
        logits = model.constrain(logits, "batch", None, "vocab")
        if head == "one-hot labels":
            return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[-1])).mean()
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def gradients(params, *batch):
        if use != "accumulation":
            return jax.grad(loss)(params, *batch)

        def add(total, part):
            return jax.tree.map(jnp.add, total, jax.grad(loss)(params, *part)), None

        parts = [each.reshape(-1, 2, *each.shape[1:]).swapaxes(0, 1) for each in batch]
        return lax.scan(add, jax.tree.map(jnp.zeros_like, params), parts)[0]

    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(1e-3)) if use == "adam" else optax.sgd(0.1)

    def step(params, state, *batch):
        updates, state = optimizer.update(gradients(params, *batch), state)
        return optax.apply_updates(params, updates), state

    description = f"{model.strategy}, constrains {model.constrains}: {source}, {', '.join(names)}, {head}, {use}"
    if use == "inference":
        return description, loss, (params, inputs, tokens)
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), jax.eval_shape(optimizer.init, params))
    return description, step, (params, state, inputs, tokens)
