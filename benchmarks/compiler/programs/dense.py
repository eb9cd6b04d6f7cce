"""Programs made of dense layers, lookups and recurrences."""

from itertools import pairwise

import jax
import jax.numpy as jnp

from programs.parts import (
    Step,
    bf16,
    cross_entropy,
    dropout,
    f32,
    gathered_cross_entropy,
    i8,
    i32,
    normalize,
    squared_error,
    step,
    u32,
)


def mlp(mode, batch, widths, array=bf16, activation=jax.nn.gelu):
    def loss(weights, x, labels):
        for w in weights[:-1]:
            x = activation(x @ w)
        return cross_entropy(x @ weights[-1], labels)

    return step(mode, loss, [array(a, b) for a, b in pairwise(widths)], array(batch, widths[0]), i32(batch))


def residual_mlp(mode, batch, width, layers, array=f32, drop=False):
    def loss(params, x, target, seed):
        for index, (affine, up, bias, down) in enumerate(params):
            hidden = jax.nn.relu(normalize(x, affine) @ up + bias)
            x = x + (dropout(hidden, jax.random.fold_in(seed, index)) if drop else hidden) @ down
        return squared_error(x, target)

    layer = ((array(width),) * 2, array(width, 4 * width), array(4 * width), array(4 * width, width))
    return step(mode, loss, [layer] * layers, array(batch, width), array(batch, width), u32(2))


def autoencoder(mode, batch, pixels, hidden, latent):
    def loss(params, x, seed):
        mean, log_variance = jnp.split(jnp.tanh(x @ params[0]) @ params[1], 2, -1)
        z = mean + jnp.exp(log_variance / 2) * jax.random.normal(seed, mean.shape)
        logits = jnp.tanh(z @ params[2]) @ params[3]
        divergence = (mean**2 + jnp.exp(log_variance) - log_variance).sum()
        return (jax.nn.softplus(logits) - x * logits).sum() + divergence

    params = [f32(pixels, hidden), f32(hidden, 2 * latent), f32(latent, hidden), f32(hidden, pixels)]
    return step(mode, loss, params, f32(batch, pixels), u32(2))


def mixer(mode, batch, tokens, width, layers, array=bf16):
    def loss(params, x, labels):
        for affine, a, b, c, d in params:
            x = x + (jax.nn.gelu(normalize(x, affine).swapaxes(1, 2) @ a) @ b).swapaxes(1, 2)
            x = x + jax.nn.gelu(normalize(x, affine) @ c) @ d
        return cross_entropy(x.mean(1), labels)

    sizes = [(tokens, width // 2), (width // 2, tokens), (width, 4 * width), (4 * width, width)]
    layer = ((array(width),) * 2, *(array(*size) for size in sizes))
    return step(mode, loss, [layer] * layers, array(batch, tokens, width), i32(batch))


def recommender(mode, batch, rows, width, features):
    def loss(params, ids, clicks):
        table, a, b = params
        x = table[ids].reshape(batch, -1)
        return squared_error((jax.nn.relu(x @ a) @ b)[:, 0], clicks)

    params = (f32(rows, width), f32(features * width, 1024), f32(1024, 1))
    return step(mode, loss, params, i32(batch, features), f32(batch))


def two_towers(mode, batch, width):
    def loss(params, left, right):
        a, b = (jax.nn.relu(x @ w) @ v for x, (w, v) in zip((left, right), params))
        a, b = (x / jnp.linalg.norm(x, axis=-1, keepdims=True) for x in (a, b))
        logits, labels = a @ b.T * 20, jnp.arange(batch)
        return cross_entropy(logits, labels) + cross_entropy(logits.T, labels)

    return step(mode, loss, [(f32(width, 2048), f32(2048, 256))] * 2, f32(batch, width), f32(batch, width))


def graph_network(mode, nodes, edges, width, layers):
    def loss(params, x, senders, receivers):
        for message, update in params:
            messages = jax.nn.relu(jnp.concatenate([x[senders], x[receivers]], -1) @ message)
            x = x + jnp.tanh(jax.ops.segment_sum(messages, receivers, nodes) @ update)
        return (x**2).mean()

    params = [(f32(2 * width, width), f32(width, width))] * layers
    return step(mode, loss, params, f32(nodes, width), i32(edges), i32(edges))


def radiance_field(mode, rays, samples, width):
    def loss(weights, points, colours):
        angles = (points[..., None] * 2.0 ** jnp.arange(10)).reshape(rays, samples, 30)
        x = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
        for w in weights[:-1]:
            x = jax.nn.relu(x @ w)
        out = x @ weights[-1]
        density = jax.nn.softplus(out[..., 0])
        shares = jnp.exp(-jnp.cumsum(density, 1)) * density
        return squared_error((shares[..., None] * jax.nn.sigmoid(out[..., 1:])).sum(1), colours)

    weights = [f32(a, b) for a, b in pairwise([60, width, width, width, 4])]
    return step(mode, loss, weights, f32(rays, samples, 3), f32(rays, 3))


def recurrent(mode, cell, batch, length, width, array=f32):
    def lstm(w, state, x):
        h, c = state
        i, f, g, o = jnp.split(jnp.concatenate([x, h], -1) @ w, 4, -1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return jax.nn.sigmoid(o) * jnp.tanh(c), c

    def gru(w, state, x):
        h, c = state
        (xr, xz, xn, _), (hr, hz, hn, _) = jnp.split(x @ w[:width], 4, -1), jnp.split(h @ w[width:], 4, -1)
        z = jax.nn.sigmoid(xz + hz)
        return (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn) + z * h, c

    def loss(params, xs, labels):
        def advance(state, x):
            state = {"lstm": lstm, "gru": gru}[cell](params[0], state, x)
            return state, state[0]

        _, hs = jax.lax.scan(advance, (jnp.zeros((batch, width), xs.dtype),) * 2, xs.swapaxes(0, 1))
        return gathered_cross_entropy(hs.swapaxes(0, 1) @ params[1], labels)

    params = (array(2 * width, 4 * width), array(width, 256))
    return step(mode, loss, params, array(batch, length, width), i32(batch, length))


def accumulated(microbatches, batch, width):
    def train(weights, xs):
        def loss(weights, x):
            return squared_error(jax.nn.silu(x @ weights[0]) @ weights[1], x)

        def add(total, x):
            return jax.tree.map(jnp.add, total, jax.grad(loss)(weights, x)), None

        grads, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, weights), xs)
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, grads)

    return Step(train, ((f32(width, 4 * width), f32(4 * width, width)), f32(microbatches, batch, width)), (0,))


def quantized(batch, width, layers):
    def infer(params, x):
        for up, up_scale, down, down_scale in params:
            x = x + (jax.nn.silu(x @ up.astype(x.dtype) * up_scale) @ down.astype(x.dtype)) * down_scale
        return x

    layer = (i8(width, 4 * width), bf16(4 * width), i8(4 * width, width), bf16(width))
    return Step(infer, ([layer] * layers, bf16(batch, width)))


def branching(batch, width):
    def run(x, a, b, flag):
        return jax.lax.cond(flag > 0, lambda: jnp.tanh(x @ a) @ b, lambda: x * 2) + x

    return Step(run, (f32(batch, width), f32(width, 4 * width), f32(4 * width, width), i32()))


def conjugate_gradient(size, columns):
    return Step(lambda a, b: jax.scipy.sparse.linalg.cg(lambda x: a @ x, b)[0], (f32(size, size), f32(size, columns)))


def nearest_neighbours(queries, points, width):
    def search(q, p):
        return jax.lax.top_k(2 * q @ p.T - (p**2).sum(-1), 16)

    return Step(search, (f32(queries, width), f32(points, width)))


def k_means(points, centres, width):
    def improve(x, c):
        nearest = jnp.argmin((c**2).sum(-1) - 2 * x @ c.T, -1)
        members = jax.nn.one_hot(nearest, centres)
        return members.T @ x / members.sum(0)[:, None]

    return Step(improve, (f32(points, width), f32(centres, width)))


def diffusion_stencil(side, steps):
    def run(u):
        for _ in range(steps):
            u = u + 0.1 * (sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u)
        return u

    return Step(run, (f32(side, side),))
