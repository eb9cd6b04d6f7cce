"""Every primitive that jax defines, but for a GPU's, has a price or is listed here with the reason why not."""

import subprocess
import sys

import pytest

from tpulint.ir.primitives import PRIMITIVES

# In a process of its own, since importing all of jax changes it.
WALK = """
import importlib, pathlib, jax
from jax.extend.core import Primitive
root = pathlib.Path(jax.__file__).parent
for path in root.rglob("*.py"):
    name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    skipped = ("gpu", "triton", "cudnn", "jax2tf", "test", "rnn")
    if not any(word in name for word in skipped) and "rimitive(" in path.read_text(encoding="utf-8"):
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        print(*(value.name for value in vars(module).values() if isinstance(value, Primitive)))
"""
PRICED_BY_THEIR_BODIES = """
    call closed_call composite compute_on cond custom_dce_call custom_fusion custom_jvp_call custom_jvp_call_jaxpr
    custom_linear_solve custom_partitioning custom_transpose_call custom_vjp_call custom_vmap_call eval_jaxpr fused_call
    fusible jaxpr_call jit linear_call program_order remat2 remat_opt run_state scan scheduling_group shard_map while
    xla_metadata_call xla_pmap"""
READ_AS_PART_OF_A_KERNEL = """
    add_dependency bitcast delay dma_start dma_wait get_barrier_semaphore masked_load masked_swap mpmd_map multiple_of
    num_programs pallas_call prng_join prng_seed prng_split program_id run_scoped semaphore_read semaphore_signal
    semaphore_wait trace_value"""
UNPRICED = {
    "they run code that tpulint cannot see": """buffer_callback call_exported call_hi_primitive
        call_hi_primitive_linearized core_map debug_callback debug_print ffi_call io_callback pure_callback
        tpu_custom_call""",
    "a TPU has no lowering, or the data sets their steps": """cholesky_update eig geqp3 hessenberg ormqr random_gamma
        random_gamma_grad random_poisson schur symmetric_product tridiagonal unique""",
    "sparse arrays": """bcoo_dot_general bcoo_dot_general_sampled bcoo_extract bcoo_fromdense bcoo_sort_indices
        bcoo_spdot_general bcoo_sum_duplicates bcoo_todense bcoo_transpose bcsr_dot_general bcsr_extract bcsr_fromdense
        bcsr_todense coo_fromdense coo_matmat coo_matvec coo_spmm coo_spmv coo_todense csr_fromdense csr_matmat
        csr_matvec csr_spmm csr_spmv csr_todense sparse_dense_matmul sparse_pack_nm spsolve todense""",
    "a SparseCore's, or low-level ops of a kernel": """all_reduce_ffs all_reduce_population_count
        assume_for_verification atomic_cas atomic_rmw barrier broadcast_to conv emit_pipeline get_global
        has_memory_space load masked_cummax masked_cummin masked_cumsum masked_sort matmul_acc_lhs matmul_lhs_fifo
        matmul_pop matmul_pop_fifo matmul_push_rhs max_contiguous pack pack_dtype parallel_loop pipeline_body
        pretend_for_verification request_p_state sc_fetch_and_add scan_count unpack unpack_dtype""",
    "experimental, with no published cost": """bias_bwd bias_fwd compute_on_done dynamic_update_slice_async_done
        dynamic_update_slice_async_start pbroadcast_dynamic pgather philox2x32 philox4x32 precv psend raw_bits""",
    "jax's own bookkeeping, seldom left in a traced call": """accum_grad_in_ref box_get box_set check create_linear
        custom_lin dce_sential dim_as_value dimension_size from_edtype full_to_shard global_array_to_host_local_array
        host_local_array_to_global_array log_extend log_read new_box new_log shard_to_full tie to_edtype unreachable""",
}


@pytest.mark.jaxes
def test_every_primitive_is_priced_or_listed():
    defined = set(
        subprocess.run([sys.executable, "-c", WALK], capture_output=True, check=True, text=True).stdout.split()
    )
    priced = {name for name, primitive in PRIMITIVES.items() if primitive.kind != "unpriced"}
    listed = set(" ".join([PRICED_BY_THEIR_BODIES, READ_AS_PART_OF_A_KERNEL, *UNPRICED.values()]).split())
    # XLA's GPU runtime calls its ops thunks.
    defined = {name for name in defined if not name.startswith("thunky.")}
    assert len(defined) > 250
    assert (sorted(defined - priced - listed), sorted(priced & listed)) == ([], [])
