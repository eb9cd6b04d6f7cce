"""More ways to rearrange arrays, and other sizes. They were written before the rules were tuned, and took no part."""

import jax
import jax.numpy as jnp
from jax import lax


def bf16(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16)


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def convolve(x, w, stride=1):
    order = ("NHWC", "HWIO", "NHWC") if x.ndim == 4 else ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, w, (stride,) * (x.ndim - 2), "SAME", dimension_numbers=order)


def rotate_every_two(x, w, cos, sin):
    q = (x @ w).reshape(*x.shape[:2], -1, 64)
    turned = jnp.stack([-q[..., 1::2], q[..., ::2]], axis=-1)
    return q * cos + turned.reshape(q.shape) * sin


def partial_rotary(q, w, cos, sin):
    a, b, rest = q[..., :16], q[..., 16:32], q[..., 32:]
    q = jnp.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)
    return q.reshape(*q.shape[:2], -1) @ w


def odd_heads(x, w):
    q = (x @ w).reshape(*x.shape[:2], -1, 80)
    return q * lax.rsqrt((q * q).mean(-1, keepdims=True))


def tubelets(video, w):
    b, t, h, v, c = video.shape
    x = video.reshape(b, t // 2, 2, h // 16, 16, v // 16, 16, c)
    x = x.transpose(0, 1, 3, 5, 2, 4, 6, 7)
    return x.reshape(b, -1, 512 * c) @ w


def window_reverse(windows, w):
    y = (windows @ w).reshape(-1, 8, 8, 8, 8, 192)
    y = y.transpose(0, 1, 3, 2, 4, 5)
    return y.reshape(-1, 64, 64, 192)


def grid_partition(x, w):
    b, h, v, c = x.shape
    y = x.reshape(b, 8, h // 8, 8, v // 8, c)
    y = y.transpose(0, 2, 4, 1, 3, 5)
    return y.reshape(-1, 64, c) @ w


def focus_stem(images, w):
    y = jnp.concatenate([images[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], axis=-1)
    return y @ w


def subpixel_audio(x, w):
    y = convolve(x, w)
    return y.reshape(len(x), -1, y.shape[-1] // 4)


def stack_frames(x, w):
    y = x.reshape(len(x), -1, 4 * x.shape[-1])
    return y @ w


def sliding_cache(cache, new, query):
    cache = jnp.concatenate([cache[:, 1:], new], axis=1)
    return cache, jnp.einsum("bd,btd->bt", query, cache)


def memory_prefix(memory, x, w):
    context = jnp.concatenate([memory, x], axis=1)
    return context, x @ w


def reorder_layers(cache, w):
    return jnp.stack([layer * 0.5 for layer in cache]), cache[0, :, -1] @ w


def dense_block(x, weights):
    for w in weights:
        x = jnp.concatenate([x, jax.nn.relu(x @ w)], axis=-1)
    return x


def both_directions(x, w):
    backward = jnp.flip(jnp.flip(x, 1) @ w, 1)
    return jnp.concatenate([x @ w, backward], axis=-1)


def maxout(x, w):
    y = x @ w
    return y.reshape(len(x), -1, 2).max(-1)


def complex_pairs(x, w):
    real, imaginary = x[..., 0::2], x[..., 1::2]
    return (real * real + imaginary * imaginary) @ w


def detection_head(x, w):
    y = (x @ w).reshape(len(x), -1, 85)
    return jax.nn.sigmoid(y)


def dispatch_to_experts(x, w):
    y = x.transpose(1, 0, 2, 3).reshape(8, -1, x.shape[-1])
    return jnp.einsum("etd,edf->etf", y, w)


def axial_mixing(x, w):
    y = x.transpose(0, 3, 2, 1) @ w
    return y.transpose(0, 3, 2, 1).reshape(len(x), -1, x.shape[-1])


def token_shift(x, w):
    previous = jnp.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :-1]
    return (0.5 * x + 0.5 * previous) @ w


def denoise(x, first, second):
    return x - convolve(jax.nn.relu(convolve(x, first)), second)


def filter_wave(x, w):
    return convolve(x, w)


def stencil(field):
    return field - 0.25 * jnp.roll(field, 1, axis=1)


def tpulint_targets():
    arguments = {
        rotate_every_two: (bf16(32, 2048, 2048), bf16(2048, 2048), bf16(2048, 1, 64), bf16(2048, 1, 64)),
        partial_rotary: (bf16(32, 1024, 16, 128), bf16(2048, 512), bf16(1024, 1, 16), bf16(1024, 1, 16)),
        odd_heads: (bf16(64, 1024, 640), bf16(640, 1280)),
        tubelets: (bf16(32, 16, 224, 224, 3), bf16(1536, 768)),
        window_reverse: (bf16(8192, 64, 192), bf16(192, 192)),
        grid_partition: (f32(64, 64, 64, 128), f32(128, 384)),
        focus_stem: (bf16(64, 640, 640, 3), bf16(12, 64)),
        subpixel_audio: (bf16(32, 8192, 128), bf16(3, 128, 256)),
        stack_frames: (f32(256, 3000, 80), f32(320, 512)),
        sliding_cache: (bf16(64, 4096, 512), bf16(64, 1, 512), bf16(64, 512)),
        memory_prefix: (bf16(32, 4096, 1024), bf16(32, 256, 1024), bf16(1024, 1024)),
        reorder_layers: (bf16(12, 8, 2048, 512), bf16(512, 512)),
        dense_block: (bf16(128, 56, 56, 64), [bf16(64 + 32 * layer, 32) for layer in range(4)]),
        both_directions: (f32(128, 1024, 256), f32(256, 256)),
        maxout: (bf16(65536, 512), bf16(512, 2048)),
        complex_pairs: (f32(128, 1024, 512), f32(256, 128)),
        detection_head: (bf16(64, 80, 80, 128), bf16(128, 255)),
        dispatch_to_experts: (bf16(64, 8, 160, 1024), bf16(8, 1024, 512)),
        axial_mixing: (bf16(128, 56, 56, 192), bf16(56, 56)),
        token_shift: (bf16(64, 2048, 768), bf16(768, 768)),
        denoise: (f32(2, 1536, 1536, 1), f32(3, 3, 1, 16), f32(3, 3, 16, 1)),
        filter_wave: (f32(4, 1048576, 2), f32(9, 2, 2)),
        stencil: (f32(20, 20, 20, 20, 20, 20),),
    }
    return {function.__name__: (function, args) for function, args in arguments.items()}
