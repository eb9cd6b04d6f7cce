"""Small calls that cover JAX's primitives, each with the dtypes to try. Every call takes one 8x8 array.

The two 64-bit floats, c128 and the 64-bit integers need `jax_enable_x64`.
"""

import jax
import jax.numpy as jnp
from jax import lax, random
from jax.lax import linalg

SHAPE = (8, 8)
FLOATS = "float16 float64 float8_e4m3fn"
COMPLEX = "complex64 complex128"
INTEGERS = "int64 uint64 int4"
ODD = f"{FLOATS} {COMPLEX} {INTEGERS}"
RARE = """float8_e5m2 float8_e4m3b11fnuz float8_e4m3fnuz float8_e5m2fnuz float8_e4m3 float8_e3m4 float8_e8m0fnu
    float4_e2m1fn uint4 int16 int8 bool"""
LINALG = f"float32 bfloat16 float16 float64 {COMPLEX}"
ROWS = (1, 5, 2)


def _rows():
    return jnp.array(ROWS, "int32")


def _key(x, generator=None):
    return random.key(x[0, 0].astype("uint32"), impl=generator)


def _pool(x, start, combine):
    return lax.reduce_window(x, start, combine, (2, 2), (2, 2), "VALID")


def _convolve(x, **options):
    return lax.conv_general_dilated(x[None, None], x[None, None, :3, :3], (1, 1), "SAME", **options)


def _unary(module, names):
    return {name: getattr(module, name) for name in names.split()}


def _binary(module, names):
    return {name: lambda x, name=name: getattr(module, name)(x, x.T) for name in names.split()}


def _draws(names):
    return {f"random.{n}": lambda x, n=n: getattr(random, n)(_key(x), SHAPE, x.dtype) for n in names.split()}


_MOVES = {
    "copy": lambda x: x.T,
    "to_f32": lambda x: x.astype("float32"),
    "from_f32": lambda x: (x.astype("float32") * 2).astype(x.dtype),
    "dot": lambda x: lax.dot(x, x),
    "dot_to_f32": lambda x: lax.dot(x, x, preferred_element_type="float32"),
    "conv": _convolve,
    "gather": lambda x: x[_rows()],
}
_STRUCTURE = {
    "pad_slice_concatenate": lambda x: jnp.concatenate([jnp.pad(x, 1)[::2, ::-1].ravel(), x.ravel()]),
    "dynamic_update_slice": lambda x: lax.dynamic_update_slice(x, x[:2], (x[0, 0].real.astype("int32"), jnp.int32(0))),
    "select": lambda x: jnp.where(x == x.T, x, x[::-1]),
    "iota": lambda x: lax.broadcasted_iota(x.dtype, SHAPE, 0),
    "scan": lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x),
    "scatter": lambda x: x.at[_rows()].set(x[:3]),
    "scatter_add": lambda x: x.at[_rows()].add(x[:3]),
    "scatter_mul": lambda x: x.at[_rows()].multiply(x[:3]),
    "scatter_max": lambda x: x.at[_rows()].max(x[:3]),
    "sum": lambda x: lax.reduce_sum(x, (0,)),
    "prod": lambda x: lax.reduce_prod(x, (0,)),
    "reduce_max": lambda x: lax.reduce_max(x, (0,)),
    "argmax": lambda x: lax.argmax(x, 0, "int32"),
    **_unary(lax, "cumsum cumprod cummax cumlogsumexp sort"),
    "top_k": lambda x: lax.top_k(x, 2),
    "approx_max_k": lambda x: lax.approx_max_k(x, 2),
    "sum_pool": lambda x: _pool(x, x.dtype.type(0), lax.add),
    "max_pool": lambda x: _pool(x, -jnp.inf, lax.max),
    "max_pool_gradient": lambda x: jax.vjp(lambda x: _pool(x, -jnp.inf, lax.max), x)[1](x[:4, :4]),
    "max_pool_tangent": lambda x: jax.jvp(lambda x: _pool(x, -jnp.inf, lax.max), (x,), (x.T,)),
    "ragged_dot": lambda x: lax.ragged_dot(x, jnp.stack([x, x, x]), _rows()),
    "bitcast_to_u32": lambda x: lax.bitcast_convert_type(x.reshape(-1, 2)[:, : 1 + (x.itemsize == 2)], "uint32"),
    "bitcast_to_u64": lambda x: lax.bitcast_convert_type(x, "uint64"),
    "bitcast_to_f64": lambda x: lax.bitcast_convert_type(x, "float64"),
    "reduce_precision": lambda x: lax.reduce_precision(x, 4, 2),
    "clamp": lambda x: lax.clamp(x[::-1], x, x.T),
    "cube": lambda x: lax.integer_pow(x, 3),
}
_ARITHMETIC = {
    **_unary(lax, "abs sign neg floor round is_finite sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic tanh"),
    **_unary(lax, "sin cos tan asin acos atan sinh cosh asinh acosh atanh population_count clz"),
    **_unary(lax, "erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e"),
    **_binary(lax, "add mul div rem pow atan2 max lt nextafter complex shift_left bitwise_xor"),
    **_binary(lax, "igamma igammac polygamma zeta"),
    **_unary(jnp, "signbit frexp"),
    "copysign": lambda x: jnp.copysign(x, x.T),
}
_FOURIER = {
    **_unary(jnp.fft, "fft ifft rfft irfft fft2"),
    "fft_of_7": lambda x: jnp.fft.fft(x[:, :7]),
    "dct": jax.scipy.fft.dct,
}
_LINEAR_ALGEBRA = {
    **_unary(linalg, "cholesky lu qr eigh eig schur hessenberg tridiagonal"),
    "singular_values": lambda x: linalg.svd(x, compute_uv=False),
    "svd_by_jacobi": lambda x: linalg.svd(x, compute_uv=False, algorithm=linalg.SvdAlgorithm.JACOBI),
    "pivoted_qr": lambda x: linalg.qr(x, pivoting=True),
    "triangular_solve": lambda x: linalg.triangular_solve(x, x.T),
    "tridiagonal_solve": lambda x: linalg.tridiagonal_solve(x[0], x[1], x[2], x),
    "householder_product": lambda x: linalg.householder_product(x, x[0]),
    "cholesky_update": lambda x: linalg.cholesky_update(x, x[0]),
    "symmetric_product": lambda x: linalg.symmetric_product(x, x.T),
    "solve": lambda x: jnp.linalg.solve(x, x.T),
    "polar": jax.scipy.linalg.polar,
}
_RANDOM = {
    **_draws("uniform normal bits"),
    "random.rbg": lambda x: random.uniform(_key(x, "rbg"), SHAPE, x.dtype),
    "random.gamma": lambda x: random.gamma(_key(x), x, dtype=x.dtype),
    "random.randint": lambda x: random.randint(_key(x), SHAPE, 0, 5, x.dtype),
    "rng_uniform": lambda x: lax.rng_uniform(x[0, 0], x[0, 1], SHAPE),
}
_ALGORITHMS = {
    f"dot.{preset.name}": lambda x, preset=preset: lax.dot(x, x, precision=preset)
    for preset in lax.DotAlgorithmPreset
    if "F8" not in preset.name
}
_EIGHT_BIT_ALGORITHMS = {
    f"dot.{preset.name}": lambda x, preset=preset: lax.dot(x, x, precision=preset, preferred_element_type="float32")
    for preset in lax.DotAlgorithmPreset
    if "F8" in preset.name
}
_HOST = {
    "debug.print": lambda x: (jax.debug.print("{}", x), x)[1],
    "pure_callback": lambda x: jax.pure_callback(abs, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
    "ffi.cuda": lambda x: jax.ffi.ffi_call("cu_threefry2x32_ffi", jax.ShapeDtypeStruct(x.shape, x.dtype))(x),
}
CASES = {
    name: (call, dtypes.split())
    for calls, dtypes in (
        (_MOVES, f"{ODD} {RARE}"),
        (_FOURIER, f"float32 float64 {COMPLEX}"),
        (_ALGORITHMS, "float32 bfloat16"),
        (_EIGHT_BIT_ALGORITHMS, "float8_e4m3fn"),
        (_HOST, "float32 float64"),
        (_STRUCTURE, ODD),
        (_RANDOM, "float16 float64 int64 uint64"),
        (_LINEAR_ALGEBRA, LINALG),
        # In complex128, each of these takes up to a minute to compile.
        (_ARITHMETIC, "float64 float8_e4m3fn complex64 int64"),
    )
    for name, call in calls.items()
}
