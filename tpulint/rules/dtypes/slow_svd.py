from collections.abc import Iterator

from tpulint.base.units import plural
from tpulint.diagnostics.impact import Compiles
from tpulint.diagnostics.problem import Problem, measure
from tpulint.ir.frames import frame_of
from tpulint.ir.program import Op
from tpulint.ir.traversal import every_op
from tpulint.rules.base import Rule, Subject

_VECTORS = (
    "to orthogonalize, take the polar decomposition, with `{polar}` or a Newton-Schulz iteration, "
    "or a QR; to truncate, take the SVD on the host"
)
_VALUES = (
    "for the largest singular value, use power iteration; for all of them, take `eigvalsh` of the Hermitian factor "
    "from the polar decomposition (`{polar}`), or take the SVD on the host"
)


COMPILE_SECONDS = {32: 1.3, 128: 3.5, 256: 9.4, 512: 145.4}
"""CPU seconds for an f32 matrix of each side."""


def polar(shape: tuple[int, ...]) -> str:
    """Its default side refuses a wide matrix."""
    return "jax.scipy.linalg.polar(a, side='left')" if shape[-2] < shape[-1] else "jax.scipy.linalg.polar(a)"


def is_complex(op: Op) -> bool:
    return op.inputs[0].dtype in ("c64", "c128")


def effective_side(op: Op) -> int:
    """The side of the square f32 matrix that takes as long. A QR first makes a tall one square."""
    return min(op.inputs[0].shape[-2:]) * (2 if is_complex(op) else 1)


def nearest_recorded(op: Op) -> tuple[int, float]:
    """The largest recorded side that it reaches, and the seconds for that."""
    side = max((side for side in COMPILE_SECONDS if side <= effective_side(op)), default=min(COMPILE_SECONDS))
    return side, COMPILE_SECONDS[side]


def check(subject: Subject) -> Iterator[Problem]:
    svds = (op for op in every_op(subject.program.body) if op.primitive == "svd" and not op.params.get("on_host"))
    for ops in subject.by_line(RULE.code, svds, lambda op: op):
        worst = max(ops, key=effective_side)
        message = f"an SVD of {worst.inputs[0]} is slow to compile for a TPU"
        message += ", and is reported not to converge there in complex64 at large sizes" * is_complex(worst)
        side, seconds = nearest_recorded(worst)
        shapes = len({op.inputs[0].shape for op in ops})
        yield Problem(
            frame_of(worst),
            message,
            (_VECTORS if worst.params["vectors"] else _VALUES).format(polar=polar(worst.inputs[0].shape)),
            Compiles(),
            occurrences=len(ops),
            label=f"svd of {worst.inputs[0]}",
            detail=f"{plural(shapes, 'shape')} to compile; f32[{side},{side}] took about {seconds:.0f} s"
            + ", and complex64 takes as long at half the side" * is_complex(worst),
            cost={"shape": list(worst.inputs[0].shape), "dtype": worst.inputs[0].dtype, "shapes": shapes},
            measures=[measure(1 / 8, svd_size=effective_side(worst))],
        )


RULE = Rule(
    "TPU405",
    "svd",
    "An SVD, which is slow to compile and may not converge in complex64",
    check,
    thresholds=("svd-size",),
)
