"""Pallas kernels on both sides of each limit. A case is a name, a chip, a function and its arguments."""

import functools
import random

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import flash_attention as flash
from jax.experimental.pallas.ops.tpu import splash_attention as splash

MIB = 2**20
CHIPS = ("v2", "v3", "v4", "v5e", "v5p", "v6e", "v7x")
F32, BF16, I8 = jnp.float32, jnp.bfloat16, jnp.int8
Array = jax.ShapeDtypeStruct


def corner(ref):
    return tuple(slice(min(size, most)) for size, most in zip(ref.shape, (1, 1, 8, 128)[-len(ref.shape) :]))


def touch(source, out, *scratch):
    """It holds no large value, so that the buffers are all that it needs, and it compiles at once."""
    out[corner(out)] = source[corner(source)]
    for ref in scratch:
        # The compiler drops a buffer whose reads it can answer from the writes before them.
        ref[:8] = jnp.ones_like(ref[:8])
        out[corner(out)] += ref[8:16, :1]


def blocked(shape, block, dtype=F32, *, limit=None, buffers=None, around=lambda call: call, donate=False, **options):
    def call(x):
        mode = buffers and pl.Buffered(buffers)
        return pl.pallas_call(
            touch,
            Array(shape, dtype),
            grid=tuple(pl.cdiv(size, part or 1) for size, part in zip(shape, block)),
            in_specs=[pl.BlockSpec(block, lambda *at: at, pipeline_mode=mode)],
            out_specs=pl.BlockSpec(block, lambda *at: at),
            compiler_params=pltpu.CompilerParams(vmem_limit_bytes=limit),
            **options,
        )(x)

    return jax.jit(around(call), donate_argnums=(0,) * donate), [Array(shape, dtype)]


def rows(count, steps=64, **options):
    return blocked((count * steps, 1024), (count, 1024), **options)


def beside(shape, spec, dtype=F32):
    """With one more operand."""

    def kernel(source, other, out):
        in_place = spec.memory_space in (pl.ANY, pltpu.HBM)
        out[:8] = source[:8] + (1 if in_place else other[(0,) * len(other.shape)])

    block = pl.BlockSpec((256, 1024), lambda i: (i, 0))
    x = Array((16384, 1024), F32)
    return pl.pallas_call(kernel, x, grid=(64,), in_specs=[block, spec], out_specs=block), [x, Array(shape, dtype)]


def gridless_scalar(space):
    def kernel(source, scale, out):
        out[...] = source[...] * scale[...]

    x = Array((8, 128), F32)
    return pl.pallas_call(kernel, x, in_specs=[pl.BlockSpec(), pl.BlockSpec(memory_space=space)]), [x, Array((), F32)]


def scoped(shape):
    def kernel(source, out):
        for _ in range(2):
            pl.run_scoped(functools.partial(touch, source, out), pltpu.VMEM(shape, F32))

    x = Array((256, 1024), F32)
    return pl.pallas_call(kernel, x), [x]


def matmul(m, k, n, dtype=BF16):
    def kernel(left, right, out, total):
        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        total[...] += jnp.dot(left[...], right[...], preferred_element_type=F32)

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _():
            out[...] = total[...].astype(out.dtype)

    x = Array((8192, 8192), dtype)
    return pl.pallas_call(
        kernel,
        x,
        grid=(8192 // m, 8192 // n, 8192 // k),
        in_specs=[pl.BlockSpec((m, k), lambda i, j, s: (i, s)), pl.BlockSpec((k, n), lambda i, j, s: (s, j))],
        out_specs=pl.BlockSpec((m, n), lambda i, j, s: (i, j)),
        scratch_shapes=[pltpu.VMEM((m, n), F32)],
    ), [x, x]


def rowwise(function, count, width, dtype=F32):
    def kernel(source, out):
        out[...] = function(source[...].astype(F32)).astype(dtype)

    x, block = Array((count * 64, width), dtype), pl.BlockSpec((count, width), lambda i: (i, 0))
    return pl.pallas_call(kernel, x, grid=(64,), in_specs=[block], out_specs=block), [x]


def attention(queries, keys):
    def kernel(q, k, v, out):
        scores = jnp.dot(q[...], k[...].T, preferred_element_type=F32)
        out[...] = jnp.dot(jax.nn.softmax(scores).astype(BF16), v[...], preferred_element_type=F32).astype(BF16)

    q, k = Array((64, queries, 128), BF16), Array((64, keys, 128), BF16)
    specs = [pl.BlockSpec((None, *x.shape[1:]), lambda i: (i, 0, 0)) for x in (q, k, k)]
    return pl.pallas_call(kernel, q, grid=(64,), in_specs=specs, out_specs=specs[0]), [q, k, k]


def splash_attention(queries, keys, size=128, heads=8):
    def attend(q, k, v):
        mask = splash.MultiHeadMask([splash.CausalMask((4096, 4096))] * heads)
        return splash.make_splash_mha_single_device(mask, block_sizes=splash.BlockSizes(queries, keys))(q, k, v)

    return attend, [Array((heads, 4096, size), BF16)] * 3


def flash_attention(queries, keys):
    sizes = flash.BlockSizes(block_q=queries, block_k_major=keys, block_k=keys, block_b=1)
    return functools.partial(flash.flash_attention, block_sizes=sizes), [Array((8, 8, 4096, 128), BF16)] * 3


def between(call):
    return lambda x: call(x + 1) * 2


def after_a_matmul(count, steps):
    """The compiler has time to fetch the kernel's operand ahead."""
    call, (x,) = rows(count, steps)

    def both(x, w):
        x, product = jax.lax.optimization_barrier((x, w @ w))
        return call(x), product @ w

    return both, [x, Array((4096, 4096), BF16)]


def block_shapes():
    for block in ((8, 128), (4, 512), (1, 512), (None, 512), (12, 128), (8, 64), (8, 192), (24, 384), (2048, 128)):
        yield f"block {block}", "v5e", *blocked((1024, 2048), block)
    for shape, block in (((4, 100), (4, 100)), ((100, 100), (8, 100)), ((100, 100), (50, 100)), ((4, 100), (8, 128))):
        yield f"block {block} of {shape}", "v5e", *blocked(shape, block)
    for block in ((None, 8, 128), (3, 8, 128), (8, None, 128), (8, 1, 128)):
        yield f"block {block}", "v5e", *blocked((24, 16, 256), block)
    for dtype in (BF16, I8):
        yield f"block (8, 128) of {dtype.__name__}", "v5e", *blocked((1024, 2048), (8, 128), dtype)
    for dtype, size in ((F32, 64), (F32, 128), (F32, 384), (F32, 512), (F32, 1024), (F32, 3072), (BF16, 128)):
        yield f"vector block {size} of {dtype.__name__}", "v5e", *blocked((12288,), (size,), dtype)
    for chip in ("v4", "v6e", "v7x"):
        yield "vector block 256", chip, *blocked((12288,), (256,))
    for length, size in ((512, 128), (512, 256), (256, 128), (100, 100)):
        yield f"vector block {size} of {length}", "v5e", *blocked((length,), (size,))
    yield "vector block 1024 of bfloat16", "v5e", *blocked((12288,), (1024,), BF16)
    yield "vmap of a vector block", "v5e", jax.vmap(blocked((2048,), (1024,))[0]), [Array((16, 2048), F32)]
    yield "scalar in VMEM", "v5e", *beside((), pl.BlockSpec())
    yield "scalar in SMEM", "v5e", *beside((), pl.BlockSpec(memory_space=pltpu.SMEM))
    yield "scalar in SMEM with no grid", "v5e", *gridless_scalar(pltpu.SMEM)
    yield "scalar in VMEM with no grid", "v5e", *gridless_scalar(pltpu.VMEM)
    yield "window in SMEM", "v5e", *beside((64, 4), pl.BlockSpec((1, 4), lambda i: (i, 0), memory_space=pltpu.SMEM))
    yield "window in HBM", "v5e", *beside((512, 128), pl.BlockSpec((8, 128), lambda i: (i, 0), memory_space=pl.ANY))
    yield "three buffers", "v5e", *rows(256, buffers=3)


def buffers():
    for chip in CHIPS:
        for count in (512, 1024, 1032, 2048, 2056):
            yield f"{count} rows", chip, *rows(count)
        for count in (3840, 7680, 8448):
            yield f"{count} rows, no limit", chip, *rows(count, 16, limit=256 * MIB)
    yield "raised limit", "v5e", *rows(2560, limit=64 * MIB)
    yield "lowered limit", "v5e", *rows(256, limit=2 * MIB)
    yield "one buffer", "v5e", *rows(1280, buffers=1)
    yield "one step", "v5e", *rows(2048, 1)
    yield "one larger step", "v5e", *rows(2560, 1)
    yield "two steps", "v5e", *rows(2048, 2)
    yield "aliased", "v5e", *rows(1280, input_output_aliases={0: 0}, donate=True)
    for count, steps in ((4096, 1), (16384, 1), (32768, 1), (2048, 2), (2048, 6), (2048, 12), (2048, 64)):
        yield f"{steps} steps of {count} rows between other ops", "v5e", *rows(count, steps, around=between)
    yield "2 steps of 2048 rows between other ops", "v4", *rows(2048, 2, around=between)
    yield "2 steps of 2048 rows after a matmul", "v5e", *after_a_matmul(2048, 2)
    yield "narrow block", "v5e", *blocked((2**20, 8), (16384, 8))
    for chip in ("v5e", "v6e", "v7x"):
        for dtype, height in ((F32, 1), (F32, 3), (F32, 12), (BF16, 1), (BF16, 8), (BF16, 24), (I8, 8), (I8, 40)):
            yield (
                f"{height} sublanes of {dtype.__name__}",
                chip,
                *blocked((8192, height, 2048), (16, height, 2048), dtype),
            )
    for shape in ((1000, 1000), (3072, 1024), (3080, 1024), (32768, 1)):
        yield f"scratch {shape}", "v5e", *rows(256, scratch_shapes=[pltpu.VMEM(shape, F32)])
    for count in (2560, 4096):
        yield f"scoped {count} rows", "v5e", *scoped((count, 1024))
        yield f"whole operand of {count} rows", "v5e", *beside((count, 1024), pl.BlockSpec())
    yield "fixed block", "v5e", *beside((8192, 1024), pl.BlockSpec((2560, 1024), lambda i: (0, 0)))
    yield "fixed second block", "v5e", *beside((8192, 1024), pl.BlockSpec((1024, 1024), lambda i: (1, 0)))
    yield "block that never moves", "v5e", *beside((1024, 1024), pl.BlockSpec((1024, 1024), lambda i: (i // 64, 0)))
    for space in (pl.ANY, pltpu.HBM):
        yield f"operand in {space}", "v5e", *beside((65536, 1024), pl.BlockSpec(memory_space=space))
    for chip in CHIPS:
        for size in (2**11, 2**13, 2**18 - 2**12, 2**18 + 2**10):
            yield f"{size} words in SMEM", chip, *beside((size,), pl.BlockSpec(memory_space=pltpu.SMEM))
    yield "narrow table in SMEM", "v5e", *beside((4096, 2), pl.BlockSpec(memory_space=pltpu.SMEM))


def layouts():
    in_place = {"input_output_aliases": {0: 0}, "donate": True}
    for tail in ((256, 64), (128, 128), (256, 192), (256, 8), (1, 128), (100, 100)):
        yield f"pages of {tail}", "v5e", *blocked((16384, *tail), (16, *tail), BF16)
        yield f"pages of {tail} in place", "v5e", *blocked((16384, *tail), (16, *tail), BF16, **in_place)
    yield "aliased but not donated", "v5e", *rows(256, 1024, input_output_aliases={0: 0})
    yield "narrow rows between other ops", "v5e", *blocked((2**22, 16), (1024, 16), around=between)
    yield "splash with heads of 64", "v5e", *splash_attention(512, 512, 64, 256)


def values():
    """These hold large values between their ops, and take seconds to compile."""
    for sizes in ((512, 512, 512), (1024, 512, 1024), (1024, 1024, 1024), (2048, 128, 1024), (512, 2048, 1024)):
        yield f"matmul {sizes}", "v5e", *matmul(*sizes)
    yield "matmul (1024, 256, 1024) of float32", "v5e", *matmul(1024, 256, 1024, F32)
    for name, function in (("gelu", jax.nn.gelu), ("softmax", jax.nn.softmax), ("norm", jax.nn.standardize)):
        for count, dtype in ((448, F32), (896, BF16)):
            yield f"{name} of {count} rows", "v5e", *rowwise(function, count, 2048, dtype)
    for sizes in ((1024, 1024), (1024, 2048), (2048, 2048)):
        yield f"attention {sizes}", "v5e", *attention(*sizes)
        yield f"splash {sizes}", "v5e", *splash_attention(*sizes)
        yield f"flash {sizes}", "v5e", *flash_attention(*sizes)


def held_out():
    """Random sizes near the limit. Nothing in the model was fitted to these."""
    draw = random.Random(0)
    functions = {"softmax": jax.nn.softmax, "norm": jax.nn.standardize, "gelu": jax.nn.gelu}
    for number in range(10):
        chip, dtype = draw.choice(("v4", "v5e", "v5p", "v6e")), draw.choice((F32, BF16))
        sizes = draw.choice((512, 1024)), draw.choice((256, 512, 1024, 2048)), draw.choice((1024, 2048))
        yield f"{number}: matmul {sizes} of {dtype.__name__}", chip, *matmul(*sizes, dtype)
        name, count = draw.choice(list(functions)), draw.randrange(160, 400, 8) * (1 + (chip == "v6e"))
        yield (
            f"{number}: {name} of {count} rows of {dtype.__name__}",
            chip,
            *rowwise(functions[name], count, 4096, dtype),
        )
        sizes = draw.randrange(1024, 2304, 256), draw.randrange(1024, 2816, 256)
        yield f"{number}: attention {sizes}", chip, *attention(*sizes)


GROUPS = {group.__name__: group for group in (block_shapes, buffers, layouts, values, held_out)}
