"""Kernels that turn Gram matrices into rows, and rotate a task's rows B so that BBᵀ is tridiagonal.

That takes a third of the time of an eigendecomposition, and makes every later solve with I + ηBBᵀ linear.
"""

import math

import numpy as np

from c2s_cvx._support.compiled import (
    PLAIN,
    TRANSPOSED,
    UPPER,
    WHOLE,
    Fields,
    fortran,
    lean_kernel,
    lean_subroutine,
)
from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.solvers.three_level.state import Scratch, Tasks

dcopy, dgemm, dgemv, dsyrk, dtrsv = (
    fortran("blas", name) for name in ("dcopy", "dgemm", "dgemv", "dsyrk", "dtrsv")
)
dlaset, dorgtr, dpstrf, dsytrd = (
    fortran("lapack", name) for name in ("dlaset", "dorgtr", "dpstrf", "dsytrd")
)

_LAPACK_ROWS = 128  # below this, our own tridiagonalisation is up to three times as fast as LAPACK's
_SAFE_PIVOT = 1e-5  # of the trace: a factorisation without pivoting is accurate down to here
_NULL_PIVOT = 8 * EPSILON  # per feature, on a unit diagonal: what is left below this is rounding
_UNDERFLOW = 1e-290


@lean_kernel
def factor_grams(
    first: int, last: int, starts: Indices, task_fields: Fields, scratch_fields: Fields, pivots: np.ndarray
) -> float:
    """Turn each Gram matrix not yet rotated into its pivoted Cholesky factor. Returns the sum of zᵀz."""
    tasks, scratch = Tasks(*task_fields), Scratch(*scratch_fields)
    gram, work = scratch.square, scratch.work
    d, stride, explained = tasks.rows.shape[1], gram.shape[1], 0.0
    inverse, lengths, moments = work[0], work[2], work[3]
    for t in range(first, last):
        if starts[t + 1] - starts[t] <= d:
            continue
        block, z = tasks.rows[tasks.slots[t] :], tasks.targets[tasks.slots[t] :]
        if not tasks.is_rotated[t]:
            # With a unit diagonal, the rank does not depend on the columns' units.
            for j in range(d):
                line, source = gram[j], block[j]
                lengths[j], moments[j] = math.sqrt(source[j]), z[j]
                inverse[j] = own = 1.0 / lengths[j] if lengths[j] > 0 else 0.0
                for k in range(j + 1):
                    line[k] = source[k] * own * inverse[k]
            dpstrf(UPPER, d, gram, stride, pivots, pivots[d:], _NULL_PIVOT * d, work, pivots[d + 1 :])
            rank = pivots[d]
            dlaset(WHOLE, d, d, 0.0, 0.0, block, d)
            for j in range(d):
                column, line = pivots[j] - 1, gram[j]
                z[j] = moments[column] / lengths[column] if j < rank else 0.0
                for k in range(j + 1 if j < rank else rank):
                    block[k, column] = line[k] * lengths[column]
            dtrsv(UPPER, TRANSPOSED, PLAIN, rank, gram, stride, z, 1)
        for k in range(d):
            explained += float(z[k] * z[k])
    return explained


@lean_kernel
def rotate_grams(first: int, last: int, starts: Indices, task_fields: Fields, scratch_fields: Fields) -> None:
    """A short cut from Gram matrices straight to rotated rows, taken until one is ill-conditioned.

    If QGQᵀ = LLᵀ is tridiagonal, then B = LᵀQ has BᵀB = G, and BBᵀ = LᵀL is tridiagonal too.
    """
    tasks, scratch = Tasks(*task_fields), Scratch(*scratch_fields)
    rows, targets, square, work = tasks.rows, tasks.targets, scratch.square, scratch.work
    d, stride = rows.shape[1], square.shape[1]
    diagonal, below, rotated = work[1], work[2], work[3]
    for t in range(first, last):
        if starts[t + 1] - starts[t] <= d:
            continue
        slot, trace = tasks.slots[t], 0.0
        dlaset(WHOLE, _padded(d), _padded(d), 0.0, 0.0, square, stride)
        for j in range(d):
            dcopy(j + 1, rows[slot + j], 1, square[j], 1)
            trace += square[j, j]
        _tridiagonalise(d, square, scratch.reflectors, diagonal, below, work[0])
        below[d - 1] = above = 0.0
        for k in range(d):
            if not diagonal[k] - above * above > _SAFE_PIVOT * trace:
                return
            diagonal[k] = math.sqrt(diagonal[k] - above * above)
            below[k] = above = below[k] / diagonal[k]
        dgemv(TRANSPOSED, d, d, 1.0, square, stride, targets[slot:], 1, 0.0, rotated, 1)
        carried = 0.0
        for k in range(d):
            following = k + 1 if k + 1 < d else k
            row, line, next_line = rows[slot + k], square[k], square[following]
            own, shared = diagonal[k], below[k]
            for j in range(d):
                row[j] = own * line[j] + shared * next_line[j]
            targets[slot + k] = (rotated[k] - carried) / own
            carried = shared * targets[slot + k]
            tasks.diagonal[slot + k] = own * own + shared * shared
            tasks.subdiagonal[slot + k] = shared * diagonal[following]
        tasks.is_rotated[t] = True


@lean_subroutine
def rotate(tasks: Tasks, t: int, square: Array, reflectors: Array, work: Array) -> None:
    """Rotate one task's rows, targets and residual."""
    slot, size, d, stride = (
        tasks.slots[t],
        tasks.slots[t + 1] - tasks.slots[t],
        tasks.rows.shape[1],
        square.shape[1],
    )
    rows, diagonal, below = tasks.rows[slot], tasks.diagonal[slot:], tasks.subdiagonal[slot:]
    dlaset(WHOLE, _padded(size), _padded(size), 0.0, 0.0, square, stride)
    dsyrk(UPPER, TRANSPOSED, size, d, 1.0, rows, d, 0.0, square, stride)
    if size < _LAPACK_ROWS:
        _tridiagonalise(size, square, reflectors, diagonal, below, work[0])
    else:
        dsytrd(UPPER, size, square, stride, diagonal, below, work[0], reflectors, size * size, work[1])
        dorgtr(UPPER, size, square, stride, work[0], reflectors, size * size, work[1])
    below[size - 1] = 0.0
    dgemm(PLAIN, PLAIN, d, size, size, 1.0, rows, d, square, stride, 0.0, work, d)
    dcopy(size * d, work, 1, rows, 1)
    for vector in (tasks.targets[slot:], tasks.residual[slot:]):
        dgemv(TRANSPOSED, size, size, 1.0, square, stride, vector, 1, 0.0, work, 1)
        dcopy(size, work, 1, vector, 1)
    tasks.is_rotated[t] = True


@lean_subroutine
def _padded(size: int) -> int:
    """The next multiple of four."""
    return (size + 3) & ~3


@lean_subroutine
def _product(matrix: Array, size: int, vector: Array, out: Array) -> None:
    """The leading block of `matrix` times `vector`, four rows at a time; `size` is a multiple of 4."""
    for i in range(0, size, 4):
        first, second, third, fourth = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        a = b = c = d = 0.0
        for j in range(size):
            a += first[j] * vector[j]
            b += second[j] * vector[j]
            c += third[j] * vector[j]
            d += fourth[j] * vector[j]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d


@lean_subroutine
def _tridiagonalise(
    size: int, square: Array, reflectors: Array, diagonal: Array, below: Array, work: Array
) -> None:
    """Householder reduction of the zero-padded `square`, which is replaced by the rotation."""
    for i in range(size):
        for j in range(i):
            square[j, i] = square[i, j]
    diagonal[size - 1] = square[size - 1, size - 1]
    for k in range(size - 1, 0, -1):
        padded, vector, total = _padded(k), reflectors[k], 0.0
        for j in range(padded):
            vector[j] = square[k, j] if j < k else 0.0
            total += vector[j] * vector[j]
        below[k - 1] = -math.copysign(math.sqrt(total), vector[k - 1])
        scale = 1.0 / math.sqrt(total - below[k - 1] * vector[k - 1]) if total > _UNDERFLOW else 0.0
        vector[k - 1] -= below[k - 1]
        for j in range(padded):
            vector[j] *= scale  # the reflection is now I − vvᵀ
        _product(square, padded, vector, work)
        total = 0.0
        for j in range(padded):
            total += work[j] * vector[j]
        for j in range(padded):
            work[j] -= 0.5 * total * vector[j]
        for i in range(k):
            line, left, right = square[i], vector[i], work[i]
            for j in range(padded):
                line[j] -= left * work[j] + right * vector[j]
        diagonal[k - 1] = square[k - 1, k - 1]
    padded = _padded(size)
    dlaset(WHOLE, padded, padded, 0.0, 1.0, square, square.shape[1])
    for k in range(1, size):
        padded, vector = _padded(k), reflectors[k]
        _product(square, padded, vector, work)
        for i in range(k):
            line, left = square[i], work[i]
            for j in range(padded):
                line[j] -= left * vector[j]
