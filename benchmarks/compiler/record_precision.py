"""Print the compiler's cycle estimate for one matmul and one elementwise kernel in each dtype and precision."""

import functools
import json

from offline import compile_for, estimated_cycles, jax

jax.config.update("jax_enable_x64", True)
SIDE = 2048
ALGORITHMS = "BF16_BF16_F32 BF16_BF16_F32_X3 BF16_BF16_F32_X6 BF16_BF16_F32_X9 TF32_TF32_F32 F32_F32_F32"
PRECISIONS = [
    *(f"float32 float32 {precision}" for precision in ("DEFAULT", "HIGH", "HIGHEST", *ALGORITHMS.split())),
    *(f"bfloat16 {other} {precision}" for other in ("bfloat16", "float32") for precision in ("HIGH", "HIGHEST")),
    *(f"{dtype} {dtype} HIGHEST" for dtype in ("float16", "complex64")),
]
DTYPES = [
    *(f"{dtype} {dtype} HIGHEST" for dtype in ("float64", "int8")),
    *(
        f"{dtype} {dtype} DEFAULT"
        for dtype in ["bfloat16", "float16", "float64", "complex64", "int8", "int16", "int32", "int64"]
    ),
    "float8_e4m3fn float8_e4m3fn DEFAULT",
    "complex64 float32 DEFAULT",
]
# Long enough that arithmetic, not memory, sets the time.
STEPS = {"float32": 64, "bfloat16": 64, "int32": 64, "complex64": 32, "int64": 16, "float64": 4, "complex128": 2}


def cycles(chip, fn, side, dtypes):
    return estimated_cycles(compile_for(chip, fn, [jax.ShapeDtypeStruct((side, side), dtype) for dtype in dtypes]))


def record_matmul(chip, case):
    *dtypes, precision = case.split()
    chosen = getattr(jax.lax.Precision, precision, None) or jax.lax.DotAlgorithmPreset[precision]
    row = {"chip": chip, "kind": "matmul", "dtypes": dtypes, "precision": precision}
    try:
        row["cycles"] = cycles(chip, lambda a, b: jax.lax.dot(a, b, precision=chosen), SIDE, dtypes)
    except Exception as error:
        row["refused"] = str(error).splitlines()[0][:120]
    print(json.dumps(row), flush=True)


def record_elementwise(dtype, steps):
    """The cycles that one more multiply and add take, on 1024x1024 elements."""

    def polynomial(degree):
        return lambda x, y: functools.reduce(lambda total, _: total * x + y, range(degree), y)

    short, long = (cycles("v5e", polynomial(degree), 1024, [dtype, dtype]) for degree in (steps, 2 * steps))
    row = {"chip": "v5e", "kind": "elementwise", "dtypes": [dtype], "cycles": round((long - short) / steps)}
    print(json.dumps(row), flush=True)


if __name__ == "__main__":
    for case in PRECISIONS + DTYPES:
        record_matmul("v5e", case)
    for case in PRECISIONS:
        record_matmul("v6e", case)
    for dtype, steps in STEPS.items():
        record_elementwise(dtype, steps)
