# tpulint model.py --target 'write(bf16[256, 512, 128], bf16[256, 8, 128], i32[256])'
import jax


@jax.jit(donate_argnums=0)
def write(cache, new, offsets):
    def write_one(rows, update, offset):
        return jax.lax.dynamic_update_slice(rows, update, (offset, 0))

    return jax.vmap(write_one)(cache, new, offsets)
