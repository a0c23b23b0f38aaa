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
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import EPSILON, Array, Indices

dcopy, dgemm, dgemv, dsyrk, dtrsv = (
    fortran("blas", name) for name in ("dcopy", "dgemm", "dgemv", "dsyrk", "dtrsv")
)
dlaset, dorgtr, dpstrf, dsytrd = (
    fortran("lapack", name) for name in ("dlaset", "dorgtr", "dpstrf", "dsytrd")
)

PADDING = 3  # the kernels work on four rows at a time
_LAPACK_ROWS = 128  # below this, our own tridiagonalisation is up to three times as fast as LAPACK's
_NULL_PIVOT = 8 * EPSILON  # per feature, on a unit diagonal: what is left below this is rounding
_UNDERFLOW = 1e-290  # a smaller square has no inverse root


@lean_kernel
def factor_grams(slots: Indices, rows: Array, targets: Array, scratch: Fields, pivots: np.ndarray) -> float:
    """Turn the Gram matrix at each slot into its pivoted Cholesky factor. Returns the sum of zᵀz."""
    gram, _, work = scratch
    d = rows.shape[1]
    stride = gram.shape[1]
    explained = 0.0
    inverse = work[0]
    lengths = work[2]
    moments = work[3]
    for slot in slots:
        block = rows[slot:]
        z = targets[slot : slot + d]
        # With a unit diagonal, the rank does not depend on the columns' units.
        for j in range(d):
            lengths[j] = math.sqrt(block[j, j])
            moments[j] = z[j]
            inverse[j] = 1.0 / lengths[j] if lengths[j] > 0 else 0.0
            for k in range(j + 1):
                gram[j, k] = block[j, k] * inverse[j] * inverse[k]
        dpstrf(UPPER, d, gram, stride, pivots, pivots[d:], _NULL_PIVOT * d, work, pivots[d + 1 :])
        rank = pivots[d]
        dlaset(WHOLE, d, d, 0.0, 0.0, block, d)
        for j in range(d):
            column = pivots[j] - 1
            z[j] = moments[column] / lengths[column] if j < rank else 0.0
            for k in range(min(j + 1, rank)):
                block[k, column] = gram[j, k] * lengths[column]
        dtrsv(UPPER, TRANSPOSED, PLAIN, rank, gram, stride, z, 1)
        explained += dot(z, z)
    return explained


@lean_subroutine
def rotate(rows: Array, vectors: Fields, diagonal: Array, below: Array, scratch: Fields) -> None:
    """Rotate one task's rows, and these vectors over them. BBᵀ then has this diagonal, and `below` it."""
    square, reflectors, work = scratch
    size, d = rows.shape
    stride = square.shape[1]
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
    for vector in vectors:
        dgemv(TRANSPOSED, size, size, 1.0, square, stride, vector, 1, 0.0, work, 1)
        dcopy(size, work, 1, vector, 1)


@lean_subroutine
def _padded(size: int) -> int:
    """The next multiple of four."""
    return (size + PADDING) & ~PADDING


@lean_subroutine
def _product(matrix: Array, size: int, vector: Array, out: Array) -> None:
    """The leading block of `matrix` times `vector`, four rows at a time; `size` is a multiple of 4."""
    for i in range(0, size, 4):
        first = matrix[i]
        second = matrix[i + 1]
        third = matrix[i + 2]
        fourth = matrix[i + 3]
        a = b = c = d = 0.0
        for j in range(size):
            a += first[j] * vector[j]
            b += second[j] * vector[j]
            c += third[j] * vector[j]
            d += fourth[j] * vector[j]
        out[i] = a
        out[i + 1] = b
        out[i + 2] = c
        out[i + 3] = d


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
        vector = reflectors[k, : _padded(k)]
        for j in range(len(vector)):
            vector[j] = square[k, j] if j < k else 0.0
        total = dot(vector, vector)
        below[k - 1] = -math.copysign(math.sqrt(total), vector[k - 1])
        scale = 1.0 / math.sqrt(total - below[k - 1] * vector[k - 1]) if total > _UNDERFLOW else 0.0
        vector[k - 1] -= below[k - 1]
        for j in range(len(vector)):
            vector[j] *= scale  # the reflection is now I − vvᵀ
        product = work[: len(vector)]
        _product(square, len(vector), vector, product)
        add(product, -0.5 * dot(vector, product), vector)
        for i in range(k):
            line = square[i]
            left = vector[i]
            right = product[i]
            for j in range(len(vector)):
                line[j] -= left * product[j] + right * vector[j]
        diagonal[k - 1] = square[k - 1, k - 1]
    dlaset(WHOLE, _padded(size), _padded(size), 0.0, 1.0, square, square.shape[1])
    for k in range(1, size):
        _product(square, _padded(k), reflectors[k], work)
        for i in range(k):
            add(square[i, : _padded(k)], -work[i], reflectors[k])
