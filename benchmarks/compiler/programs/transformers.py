"""Transformers in the forms that people write them."""

import jax
import jax.numpy as jnp

from programs.parts import (
    Step,
    bf16,
    cross_entropy,
    dropout,
    f32,
    gathered_cross_entropy,
    i32,
    normalize,
    rms_norm,
    squared_error,
    step,
    u32,
)


def _stack(block, x, blocks):
    if isinstance(blocks, dict):
        return jax.lax.scan(lambda x, w: (block(x, w), None), x, blocks)[0]
    for w in blocks:
        x = block(x, w)
    return x


def _blocks(sizes, array, layers, scan):
    if scan:
        return {name: array(layers, *size) for name, size in sizes.items()}
    return [{name: array(*size) for name, size in sizes.items()}] * layers


def decoder(mode, batch, length, width, heads, layers, vocab, scan=False, remat=False, array=bf16):
    def block(x, w):
        q, k, v = (a.reshape(batch, length, heads, -1) for a in jnp.split(rms_norm(x) @ w["qkv"], 3, -1))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
        scores = jnp.where(jnp.tri(length, dtype=bool), scores, -1e9)
        x = x + jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape) @ w["out"]
        return x + jax.nn.gelu(rms_norm(x) @ w["up"]) @ w["down"]

    def loss(params, tokens, labels):
        x = _stack(jax.checkpoint(block) if remat else block, params["embed"][tokens], params["blocks"])
        return cross_entropy(rms_norm(x) @ params["embed"].T, labels)

    sizes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, 4 * width), "down": (4 * width, width)}
    params = {"embed": array(vocab, width), "blocks": _blocks(sizes, array, layers, scan)}
    return step(mode, loss, params, i32(batch, length), i32(batch, length))


def _rotate(x):
    half = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
    a, b, cos, sin = x[..., :half], x[..., half:], jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def llama(mode, batch, length, width, heads, layers, vocab, scan=False, remat=False, array=bf16):
    """Rotary positions, grouped queries and a gated MLP, computed in bf16 whatever the weights' type."""
    size, groups = width // heads, max(1, heads // 4)

    def block(x, w):
        w = jax.tree.map(lambda a: a.astype(x.dtype), w)
        q, k, v = (jnp.einsum("btd,dhs->bths", rms_norm(x) * w["gain"], w[name]) for name in "qkv")
        q, k = _rotate(q).reshape(batch, length, groups, -1, size), _rotate(k)
        scores = jnp.einsum("bqgrs,bkgs->bgrqk", q, k).astype(jnp.float32) * size**-0.5
        weights = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -1e9)).astype(x.dtype)
        x = x + jnp.einsum("bgrqk,bkgs->bqgrs", weights, v).reshape(x.shape) @ w["out"]
        h = rms_norm(x)
        return x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]

    def loss(params, tokens, labels):
        x = params["embed"][tokens].astype(jnp.bfloat16)
        x = _stack(jax.checkpoint(block) if remat else block, x, params["blocks"])
        return gathered_cross_entropy(rms_norm(x) @ params["head"].astype(x.dtype), labels)

    sizes = {"q": (width, heads, size), "k": (width, groups, size), "v": (width, groups, size), "out": (width, width)}
    sizes |= {"gain": (width,), "gate": (width, 3 * width), "up": (width, 3 * width), "down": (3 * width, width)}
    params = {"embed": array(vocab, width), "head": array(width, vocab), "blocks": _blocks(sizes, array, layers, scan)}
    return step(mode, loss, params, i32(batch, length), i32(batch, length))


def encoder(mode, batch, length, width, heads, layers, array=f32, drop=False, patch=0):
    """Heads first, with biases and layer norm. With `patch`, a vision transformer."""

    def loss(params, x, labels, seed):
        if patch:
            side = x.shape[1] // patch
            x = x.reshape(batch, side, patch, side, patch, 3).transpose(0, 1, 3, 2, 4, 5).reshape(batch, length, -1)
            x = x @ params["patches"]
        for index, w in enumerate(params["blocks"]):
            h = normalize(x, (w["scale"], w["bias"]))
            q, k, v = ((h @ w[n] + w["bias"]).reshape(batch, length, heads, -1).swapaxes(1, 2) for n in "qkv")
            weights = jax.nn.softmax(q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5)
            h = (weights @ v).swapaxes(1, 2).reshape(x.shape) @ w["out"]
            x = x + (dropout(h, jax.random.fold_in(seed, index)) if drop else h)
            x = x + jax.nn.gelu(normalize(x, (w["scale"], w["bias"])) @ w["up"]) @ w["down"] + w["bias"]
        return cross_entropy(x.mean(1), labels)

    sizes = dict.fromkeys(("q", "k", "v", "out"), (width, width)) | dict.fromkeys(("scale", "bias"), (width,))
    params = {"blocks": _blocks(sizes | {"up": (width, 4 * width), "down": (4 * width, width)}, array, layers, False)}
    x = array(batch, length, width)
    if patch:
        params["patches"], side = array(3 * patch**2, width), patch * round(length**0.5)
        x = array(batch, side, side, 3)
    return step(mode, loss, params, x, i32(batch), u32(2))


def decode_step(batch, length, width, heads, layers, donate, restack=False):
    def advance(cache, blocks, x, position):
        updated = []
        for index, w in enumerate(blocks):
            q, *new = (a.reshape(batch, 1, heads, -1) for a in jnp.split(rms_norm(x) @ w["qkv"], 3, -1))
            k, v = (jax.lax.dynamic_update_slice_in_dim(c[index], a, position, 1) for c, a in zip(cache, new))
            scores = jnp.where(jnp.arange(length) <= position, jnp.einsum("bqhd,bkhd->bhqk", q, k), -1e9)
            x = x + jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
            x = x + jax.nn.gelu(rms_norm(x) @ w["up"]) @ w["down"]
            updated.append((k, v))
        return tuple((jnp.stack if restack else list)(part) for part in zip(*updated)), x

    shape = (batch, length, heads, width // heads)
    cache = (bf16(layers, *shape) if restack else [bf16(*shape)] * layers,) * 2
    sizes = {"qkv": (width, 3 * width), "up": (width, 4 * width), "down": (4 * width, width)}
    arguments = (cache, _blocks(sizes, bf16, layers, False), bf16(batch, width), i32())
    return Step(advance, arguments, (0,) if donate else ())


def experts(mode, tokens, width, count, routing):
    """A mixture of experts that routes by `capacity` (one-hot dispatch), by `sort`, or runs all (`dense`)."""

    def loss(params, x, target):
        router, up, down = params
        gates = jax.nn.softmax(x @ router)
        if routing == "dense":
            hidden = jax.nn.gelu(jnp.einsum("td,edf->tef", x, up))
            return squared_error(jnp.einsum("te,ted->td", gates, jnp.einsum("tef,efd->ted", hidden, down)), target)
        choice = jnp.argmax(gates, -1)
        if routing == "sort":
            order = jnp.argsort(choice)
            out = jax.nn.gelu(x[order].reshape(count, -1, width) @ up) @ down
            return squared_error(out.reshape(x.shape)[jnp.argsort(order)] * gates.max(-1, keepdims=True), target)
        chosen = jax.nn.one_hot(choice, count, dtype=jnp.int32)
        dispatch = jax.nn.one_hot(jnp.cumsum(chosen, 0) * chosen - 1, 2 * tokens // count, dtype=x.dtype)
        out = jax.nn.gelu(jnp.einsum("tec,td->ecd", dispatch, x) @ up) @ down
        return squared_error(jnp.einsum("tec,ecd->td", dispatch * gates[..., None], out), target)

    params = (bf16(width, count), bf16(count, width, 4 * width), bf16(count, 4 * width, width))
    return step(mode, loss, params, bf16(tokens, width), bf16(tokens, width))


def cross_attention(mode, batch, queries, keys, width, heads):
    def loss(w, latents, inputs):
        q = (latents @ w[0]).reshape(batch, queries, heads, -1)
        k, v = ((inputs @ a).reshape(batch, keys, heads, -1) for a in w[1:3])
        return squared_error(jax.nn.dot_product_attention(q, k, v).reshape(latents.shape) @ w[3], latents)

    return step(mode, loss, [bf16(width, width)] * 4, bf16(batch, queries, width), bf16(batch, keys, width))
