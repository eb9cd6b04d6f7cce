"""FFTs and linear algebra, which a TPU runs as matmuls and loops. The counts are their algorithms' own."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tpulint.base.arithmetic import round_up
from tpulint.cost.lowering.precision import highest_passes, vector_factor
from tpulint.hardware.chips import Chip
from tpulint.ir.program import Op

_BLOCK = 128
"""Of XLA's blocked factorisations, and the FFT's largest radix."""
_LARGEST_JACOBI = 256
"""jax splits a larger eigenproblem in two by a polar decomposition."""
_SWEEPS = 8
_ROTATION_SLOTS = 9
"""For each element in a round of Jacobi rotations: of the rows, the columns and the vectors."""


class Counts(NamedTuple):
    """For one matrix or signal of a batch."""

    flops: float = 0
    slots: float = 0
    steps: float = 0
    """Trips of a serial loop, which the whole batch shares."""
    passes: float = 1
    """Over its operands and results in HBM."""

    def then(self, other: "Counts", times: float = 1) -> "Counts":
        return Counts(*(ours + times * theirs for ours, theirs in zip(self, other)))


class SolverTime(NamedTuple):
    mxu_seconds: float
    vector_seconds: float
    steps: int
    passes: float


def solver_time(op: Op, chip: Chip) -> SolverTime:
    array = op.inputs[0]
    if not array.size:
        return SolverTime(0.0, 0.0, 1, 1)
    if op.primitive == "fft":
        batch, counts = 1, _fft(op, chip)
    else:
        *leading, rows, columns = (1, 1, *array.shape)
        batch, counts = math.prod(leading), _COUNTS[op.primitive](op, max(rows, columns), min(rows, columns))
    dtype = "c64" if op.primitive == "fft" else array.dtype
    return SolverTime(
        batch * counts.flops * highest_passes(dtype) / chip.reached("bf16_flops"),
        batch * counts.slots * vector_factor(dtype) / chip.vector_rate,
        max(1, round(counts.steps)),
        counts.passes,
    )


def _fft(op: Op, chip: Chip) -> Counts:
    """Cooley-Tukey: each stage is a matmul by a small DFT matrix, a twiddle and a transpose."""
    size = max(op.inputs[0].size, op.outputs[0].size)
    stages = sum(math.ceil(math.log2(max(2, length)) / math.log2(_BLOCK)) for length in op.params["fft_lengths"])
    return Counts(2 * size * stages * round_up(_BLOCK, chip.mxu_width), size * stages, stages, stages)


def _blocked(flops: float, rows: int, columns: int) -> Counts:
    """A loop factors each panel column by column, and a matmul updates the rest."""
    panel = min(columns, _BLOCK)
    return Counts(flops, 2 * rows * columns * panel, columns, max(1, columns / _BLOCK / 3))


def _cholesky(size: int) -> Counts:
    return _blocked(size**3 / 3, min(size, _BLOCK), size)


def _qr(rows: int, columns: int) -> Counts:
    """Either half: finding the reflectors, or multiplying them out."""
    return _blocked(2 * rows * columns**2 - 2 * columns**3 / 3, rows, columns)


def _triangular_solve(size: int, sides: float) -> Counts:
    """The diagonal blocks are inverted side by side, and then applied in turn."""
    block = min(size, _BLOCK)
    return Counts(size**2 * sides, 2 * size * block**2, block + size / block)


def _polar(size: int) -> Counts:
    """QDWH: two iterations by QR and four by Cholesky."""
    by_qr = Counts(2 * size**3).then(_qr(2 * size, size), 2)
    by_cholesky = Counts(2 * size**3).then(_cholesky(size)).then(_triangular_solve(size, size), 2)
    return Counts().then(by_qr, 2).then(by_cholesky, 4)


def _jacobi(size: int) -> Counts:
    return Counts(0, _SWEEPS * size**3 * _ROTATION_SLOTS, _SWEEPS * size)


def _eigh(size: int) -> Counts:
    if size <= _LARGEST_JACOBI:
        return _jacobi(size)
    return _polar(size).then(_qr(size, size), 2).then(_eigh(-(-size // 2)), 2)


def _svd(rows: int, columns: int) -> Counts:
    return _polar(columns).then(_eigh(columns)).then(_qr(rows, columns), 2 * (rows > columns))


_COUNTS: dict[str, Callable[[Op, int, int], Counts]] = {
    "cholesky": lambda op, long, short: _cholesky(short),
    "eigh": lambda op, long, short: _eigh(short),
    "eigh_jacobi": lambda op, long, short: _jacobi(short),
    "geqrf": lambda op, long, short: _qr(long, short),
    "householder_product": lambda op, long, short: _qr(long, short),
    "lu": lambda op, long, short: _blocked(long * short**2 - short**3 / 3, long, short),
    "qr": lambda op, long, short: _qr(long, short).then(_qr(long, short)),
    "svd": lambda op, long, short: _svd(long, short),
    "triangular_solve": lambda op, long, short: _triangular_solve(short, op.inputs[1].size * short / op.inputs[0].size),
    # Loops with next to no work in a trip.
    "tridiagonal_solve": lambda op, long, short: Counts(steps=2 * op.inputs[0].shape[-1]),
    "lu_pivots_to_permutation": lambda op, long, short: Counts(steps=op.inputs[0].shape[-1]),
}
