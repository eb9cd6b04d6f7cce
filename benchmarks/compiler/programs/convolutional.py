"""Convolutional networks."""

from itertools import pairwise

import jax
import jax.numpy as jnp

from programs.parts import bf16, convolve, cross_entropy, f32, i32, normalize, squared_error, step


def convnet(mode, batch, side, channels, array=bf16, rank=2):
    def loss(kernels, x, labels):
        for index, kernel in enumerate(kernels):
            x = jax.nn.relu(convolve(x, kernel, 1 + index % 2))
        return cross_entropy(x.mean(tuple(range(1, rank + 1))), labels)

    kernels = [array(*[3] * rank, a, b) for a, b in pairwise(channels)]
    return step(mode, loss, kernels, array(batch, *[side] * rank, channels[0]), i32(batch))


def pooled(mode, batch, side, channels, array=f32):
    def loss(params, x, labels):
        for kernel, bias in params[0]:
            x = jax.nn.relu(convolve(x, kernel) + bias)
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return cross_entropy(x.reshape(batch, -1) @ params[1], labels)

    layers = [(array(3, 3, a, b), array(b)) for a, b in pairwise(channels)]
    head = array((side >> len(layers)) ** 2 * channels[-1], 100)
    return step(mode, loss, (layers, head), array(batch, side, side, channels[0]), i32(batch))


def resnet(mode, batch, side, width, blocks, array=bf16, depthwise=False):
    """Bottlenecks with batch norm. With `depthwise`, inverted ones as in MobileNet."""
    inner = 4 * width if depthwise else width // 4

    def loss(params, x, labels):
        x = convolve(x, params[0], 2)
        for block in params[1]:
            h = x
            for kernel, affine in block:
                h = convolve(h, kernel, groups=h.shape[-1] // kernel.shape[2])
                h = jax.nn.relu(normalize(h, affine, (0, 1, 2)))
            x = x + h
        return cross_entropy(x.mean((1, 2)), labels)

    shapes = [(1, 1, width, inner), (3, 3, 1 if depthwise else inner, inner), (1, 1, inner, width)]
    block = [(array(*shape), (array(shape[-1]),) * 2) for shape in shapes]
    return step(mode, loss, (array(3, 3, 3, width), [block] * blocks), array(batch, side, side, 3), i32(batch))


def unet(mode, batch, side, width, array=bf16):
    def loss(w, x, target):
        skip = jax.nn.silu(convolve(x, w[0]))
        low = jax.nn.silu(convolve(jax.nn.silu(convolve(skip, w[1], 2)), w[2]))
        up = jax.lax.conv_transpose(low, w[3], (2, 2), "SAME")
        return squared_error(convolve(jax.nn.silu(convolve(jnp.concatenate([skip, up], -1), w[4])), w[5]), target)

    sizes = [(4, width), (width, 2 * width), (2 * width, 2 * width), (2 * width, width), (2 * width, width), (width, 4)]
    return step(mode, loss, [array(3, 3, *size) for size in sizes], *[array(batch, side, side, 4)] * 2)


def convnext(mode, batch, side, width, blocks):
    def loss(params, x, labels):
        for kernel, affine, up, down in params:
            x = x + jax.nn.gelu(normalize(convolve(x, kernel, groups=width), affine) @ up) @ down
        return cross_entropy(x.mean((1, 2)), labels)

    block = (bf16(7, 7, 1, width), (bf16(width),) * 2, bf16(width, 4 * width), bf16(4 * width, width))
    return step(mode, loss, [block] * blocks, bf16(batch, side, side, width), i32(batch))


def wavenet(mode, batch, length, width, layers):
    def loss(params, x, target):
        for kernel, out in params:
            signal, gate = jnp.split(convolve(x, kernel), 2, -1)
            x = x + (jnp.tanh(signal) * jax.nn.sigmoid(gate)) @ out
        return squared_error(x, target)

    params = [(f32(3, width, 2 * width), f32(width, width))] * layers
    return step(mode, loss, params, *[f32(batch, length, width)] * 2)
