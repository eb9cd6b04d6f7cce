"""The ops that a TPU refuses. `benchmarks/compiler/record_refusals.py` asks the compiler about each entry."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tpulint.cost.kinds import every_op
from tpulint.graph import Op, Program

_COMPLEX = "c64 c128"
_WIDE_INTEGERS = "i64 u64"
_REFUSED_DTYPES = {
    "clamp": _COMPLEX,
    "conv_general_dilated": _WIDE_INTEGERS,
    "dot_general": _WIDE_INTEGERS,
    "erf": "f8e4m3fn",
    "fft": "f64 c128",
    "ragged_dot_general": f"f64 {_COMPLEX} {_WIDE_INTEGERS}",
    "reduce_precision": "f64",
    "rng_uniform": "f16 f64",
    "select_and_scatter_add": "f16 f64 f8e4m3fn",
}
_REFUSED_ALGORITHMS = re.compile(r"ANY_F8_.*|F16_.*|TF32_.*|BF16_BF16_(BF16|F32_X9)|F32_F32_F32|F64_F64_F64")
_FOREIGN_KERNEL = re.compile(r"(cu|hip)(_|da|dnn|blas|solver|sparse)|lapack_|triton_|__gpu\$")


class Refusal(NamedTuple):
    op: Op
    kind: Literal["lowering", "dtype", "algorithm", "kernel"]
    what: str
    """JAX's words, or the name of the dtype, the algorithm or the kernel."""


def refusals(program: Program) -> Iterator[Refusal]:
    """A branch that never runs must compile too."""
    return filter(None, map(_refusal, every_op(program.body)))


def _refusal(op: Op) -> Refusal | None:
    if op.params.get("on_host"):
        return None
    if "refusal" in op.params:
        return Refusal(op, "lowering", op.params["refusal"])
    refused = _REFUSED_DTYPES.get(op.primitive, "").split()
    if op.inputs and op.inputs[0].dtype in refused:
        return Refusal(op, "dtype", op.inputs[0].dtype)
    if op.primitive == "dot_general" and (op.inputs[0].dtype, op.outputs[0].dtype) == ("c64", "f32"):
        return Refusal(op, "dtype", "c64 with a real result")
    if op.primitive == "dot_general" and _REFUSED_ALGORITHMS.fullmatch(
        algorithm := op.params.get("precision", ("",))[0]
    ):
        return Refusal(op, "algorithm", algorithm)
    if op.primitive == "ffi_call" and _FOREIGN_KERNEL.match(op.params["target"]):
        return Refusal(op, "kernel", op.params["target"])
    return None
