"""Common ways to rearrange arrays, each beside the work that it feeds, written as users write them.

`benchmarks/tiers.py` lints them with and without the compiler. The rules were tuned on these.
"""

import jax
import jax.numpy as jnp
from jax import lax


def bf16(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16)


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def i32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def convolve(x, w, stride=1, order=("NHWC", "HWIO", "NHWC")):
    return lax.conv_general_dilated(x, w, (stride,) * (x.ndim - 2), "SAME", dimension_numbers=order)


def split_heads(x, w):
    y = (x @ w).reshape(*x.shape[:2], -1, 64)
    return y.transpose(0, 2, 1, 3)


def merge_heads(x, w):
    y = x.transpose(0, 2, 1, 3)
    y = y.reshape(*y.shape[:2], -1)
    return y @ w


def fused_qkv(x, w):
    qkv = (x @ w).reshape(*x.shape[:2], 3, 8, 64)
    q, k, v = qkv.transpose(2, 0, 3, 1, 4)
    scores = jax.nn.softmax(q @ k.swapaxes(-1, -2))
    y = (scores @ v).transpose(0, 2, 1, 3)
    return y.reshape(*x.shape[:2], -1)


def rotary_interleaved(x, w, cos, sin):
    q = (x @ w).reshape(*x.shape[:2], -1, 128)
    a, b = q[..., 0::2], q[..., 1::2]
    pairs = jnp.stack([a * cos - b * sin, b * cos + a * sin], axis=-1)
    return pairs.reshape(q.shape)


def rotary_pairs(x, w, cos, sin):
    q = (x @ w).reshape(*x.shape[:2], -1, 64, 2)
    a, b = q[..., 0], q[..., 1]
    pairs = jnp.stack([a * cos - b * sin, b * cos + a * sin], axis=-1)
    return pairs.reshape(*x.shape[:2], -1)


def rotary_halves(x, w, cos, sin):
    q = (x @ w).reshape(*x.shape[:2], -1, 128)
    a, b = jnp.split(q, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def patchify(images, w):
    b, h, _, c = images.shape
    x = images.reshape(b, h // 16, 16, h // 16, 16, c)
    x = x.transpose(0, 1, 3, 2, 4, 5)
    x = x.reshape(b, -1, 256 * c)
    return x @ w


def unpatchify(tokens, w):
    x = (tokens @ w).reshape(len(tokens), 16, 16, 8, 8, 4)
    x = x.transpose(0, 1, 3, 2, 4, 5)
    return x.reshape(len(tokens), 128, 128, 4)


def pixel_shuffle(x, w):
    b, h, v, _ = x.shape
    y = convolve(x, w).reshape(b, h, v, 2, 2, -1)
    y = y.transpose(0, 1, 3, 2, 4, 5)
    return y.reshape(b, 2 * h, 2 * v, -1)


def space_to_depth(x, w):
    b, h, v, c = x.shape
    y = x.reshape(b, h // 2, 2, v // 2, 2, c)
    y = y.transpose(0, 1, 3, 2, 4, 5)
    return y.reshape(b, h // 2, v // 2, 4 * c) @ w


def window_partition(x, w):
    b, h, v, c = x.shape
    y = x.reshape(b, h // 7, 7, v // 7, 7, c)
    y = y.transpose(0, 1, 3, 2, 4, 5)
    return y.reshape(-1, 49, c) @ w


def shifted_windows(x, w):
    y = jnp.roll(x, (-3, -3), axis=(1, 2))
    return y @ w


def patch_merging(x, w):
    corners = [x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)]
    y = jnp.concatenate(corners, axis=-1)
    return y @ w


def channel_shuffle(x, w):
    y = x.reshape(*x.shape[:3], 4, -1)
    y = y.swapaxes(-1, -2)
    return y.reshape(x.shape) @ w


def append_to_cache(cache, new, query):
    cache = jnp.concatenate([cache, new], axis=1)
    return cache, jnp.einsum("bhd,bthd->bht", query, cache)


def update_cache(cache, new, query, position):
    cache = lax.dynamic_update_slice(cache, new, (0, position, 0, 0))
    return cache, jnp.einsum("bhd,bthd->bht", query, cache)


def restack_cache(cache, x, w, position):
    layers = []
    for layer in cache:
        x = x @ w
        layers.append(lax.dynamic_update_slice(layer, x, (0, position, 0)))
    return jnp.stack(layers)


def repeat_kv(query, keys):
    keys = jnp.repeat(keys, 4, axis=2)
    return jnp.einsum("bqhd,bkhd->bhqk", query, keys)


def class_token(x, token, w):
    y = jnp.concatenate([jnp.broadcast_to(token, (len(x), 1, x.shape[-1])), x], axis=1)
    return y @ w


def skip_connection(x, skip, w):
    y = jnp.concatenate([x, skip], axis=-1)
    return convolve(y, w)


def many_features(features, w):
    y = jnp.concatenate(features, axis=-1)
    return y @ w


def interleaved_gate(x, w):
    y = x @ w
    return jax.nn.silu(y[..., ::2]) * y[..., 1::2]


def backward_direction(x, w):
    y = jnp.flip(x, axis=1)
    return y @ w


def token_mixing(x, w):
    y = x.swapaxes(1, 2) @ w
    return x + y.swapaxes(1, 2)


def flatten_features(x, w, head):
    y = jax.nn.relu(convolve(x, w))
    return y.reshape(len(x), -1) @ head


def channels_first(x, w):
    y = x.transpose(0, 2, 3, 1)
    y = convolve(y, w)
    return y.transpose(0, 3, 1, 2)


def upsample(x, w):
    y = jnp.repeat(jnp.repeat(x, 2, axis=1), 2, axis=2)
    return convolve(y, w)


def group_norm(x, w):
    y = (x @ w).reshape(*x.shape[:3], 32, -1)
    y = y - y.mean((1, 2, 4), keepdims=True)
    return y.reshape(x.shape)


def time_major(x, w):
    y = x.swapaxes(0, 1)
    y = lax.scan(lambda h, step: (jnp.tanh(h @ w + step),) * 2, y[0], y)[1]
    return y.swapaxes(0, 1)


def frame_audio(wave, basis):
    frames = wave.reshape(len(wave), -1, 160)
    return frames @ basis


def filter_volume(x, w):
    return convolve(x, w, order=("NDHWC", "DHWIO", "NDHWC"))


def filter_image(x, first, second):
    y = jax.nn.relu(convolve(x, first))
    return convolve(y, second)


def compose_poses(a, b):
    return a @ b


def small_blocks(x):
    return jnp.tanh(x) * 2


def tpulint_targets():
    angles = bf16(2048, 1, 64), bf16(2048, 1, 64)
    cache, new, query = bf16(16, 2048, 8, 128), bf16(16, 1, 8, 128), bf16(16, 8, 128)
    arguments = {
        split_heads: (bf16(32, 1024, 512), bf16(512, 512)),
        merge_heads: (bf16(64, 12, 197, 64), bf16(768, 768)),
        fused_qkv: (bf16(128, 128, 512), bf16(512, 1536)),
        rotary_interleaved: (bf16(8, 2048, 1024), bf16(1024, 1024), *angles),
        rotary_pairs: (bf16(8, 2048, 1024), bf16(1024, 1024), *angles),
        rotary_halves: (bf16(8, 2048, 1024), bf16(1024, 1024), *angles),
        patchify: (bf16(128, 224, 224, 3), bf16(768, 384)),
        unpatchify: (bf16(256, 256, 512), bf16(512, 256)),
        pixel_shuffle: (bf16(16, 128, 128, 64), bf16(3, 3, 64, 256)),
        space_to_depth: (bf16(64, 112, 112, 32), bf16(128, 128)),
        window_partition: (bf16(64, 56, 56, 96), bf16(96, 288)),
        shifted_windows: (bf16(64, 56, 56, 128), bf16(128, 128)),
        patch_merging: (bf16(64, 56, 56, 128), bf16(512, 256)),
        channel_shuffle: (bf16(128, 28, 28, 256), bf16(256, 256)),
        append_to_cache: (cache, new, query),
        update_cache: (cache, new, query, i32()),
        restack_cache: (bf16(6, 16, 1024, 1024), bf16(16, 1, 1024), bf16(1024, 1024), i32()),
        repeat_kv: (bf16(16, 1, 32, 128), cache),
        class_token: (bf16(256, 196, 384), bf16(384), bf16(384, 384)),
        skip_connection: (bf16(16, 128, 128, 64), bf16(16, 128, 128, 64), bf16(1, 1, 128, 64)),
        many_features: ([bf16(65536, 48)] * 12, bf16(576, 256)),
        interleaved_gate: (bf16(16384, 512), bf16(512, 2048)),
        backward_direction: (bf16(64, 1024, 512), bf16(512, 512)),
        token_mixing: (bf16(256, 196, 512), bf16(196, 196)),
        flatten_features: (bf16(512, 28, 28, 32), bf16(3, 3, 32, 64), bf16(50176, 128)),
        channels_first: (bf16(32, 64, 128, 128), bf16(3, 3, 64, 64)),
        upsample: (bf16(32, 64, 64, 128), bf16(1, 1, 128, 128)),
        group_norm: (bf16(32, 64, 64, 256), bf16(256, 256)),
        time_major: (bf16(128, 512, 512), bf16(512, 512)),
        frame_audio: (f32(128, 160000), f32(160, 256)),
        filter_volume: (f32(1, 128, 128, 128, 4), f32(3, 3, 3, 4, 4)),
        filter_image: (f32(1, 1024, 1024, 3), f32(3, 3, 3, 8), f32(3, 3, 8, 3)),
        compose_poses: (f32(1048576, 4, 4), f32(1048576, 4, 4)),
        small_blocks: (f32(24, 24, 24, 24, 24, 5),),
    }
    return {function.__name__: (function, args) for function, args in arguments.items()}
