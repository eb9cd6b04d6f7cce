# tpulint model.py --target 'decay(bf16[16384, 256, 64])'
import jax
from jax.experimental import pallas as pl


def kernel(cache_ref, out_ref):
    out_ref[...] = 0.5 * cache_ref[...]


@jax.jit(donate_argnums=0)
def decay(cache):
    pages = pl.BlockSpec((16, *cache.shape[1:]), lambda i: (i, 0, 0))
    call = pl.pallas_call(kernel, cache, grid=(1024,), in_specs=[pages], out_specs=pages, input_output_aliases={0: 0})
    return call(cache)
