# tpulint model.py --target 'double(f32[65536, 4096])'
from jax.experimental import pallas as pl


def kernel(x_ref, out_ref):
    out_ref[...] = 2 * x_ref[...]


def double(x):
    block = pl.BlockSpec((512, 4096), lambda i: (i, 0))
    call = pl.pallas_call(kernel, x, grid=(128,), in_specs=[block], out_specs=block)
    return call(x)
