"""Kernels that cut each task to at most d rows B and targets z with the same loss, up to a constant."""

import math

import numpy as np
from numpy.typing import NDArray

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, UPPER, WHOLE, fortran, lean_kernel
from c2s_cvx._support.validation import EPSILON, Array, Indices

dgemv, dsyrk, dtrsv = (fortran("blas", name) for name in ("dgemv", "dsyrk", "dtrsv"))
dpstrf, dlaset = (fortran("lapack", name) for name in ("dpstrf", "dlaset"))


@lean_kernel
def compress(
    first: int,
    last: int,
    X: Array,
    y: Array,
    roots: Array,
    scales: Array,
    plain: bool,
    order: Indices,
    starts: Indices,
    slots: Indices,
    rows: Array,
    targets: Array,
    buffer: Array,
) -> float:
    """Fill B and z from the weighted, scaled raw rows. `plain` rows are sorted, unweighted and unscaled.

    A task with more rows than features gets the lower triangle of XᵀX and Xᵀy instead, for
    `factor_grams` to finish. Returns the sum of their yᵀy. `buffer` is scratch space, d + 1 wide.
    """
    d, total = X.shape[1], 0.0
    for t in range(first, last):
        slot, start, size, filled = slots[t], starts[t], starts[t + 1] - starts[t], 0
        if plain and size > d:
            dsyrk(UPPER, PLAIN, d, size, 1.0, X[start], d, 0.0, rows[slot], d)
            dgemv(PLAIN, d, size, 1.0, X[start], d, y[start:], 1, 0.0, targets[slot:], 1)
        for k in range(size):
            i = order[start + k]
            target = roots[i] * y[i]
            if size > d:
                total += target * target
                if plain:
                    continue
            out, source, root = (rows[slot + k] if size <= d else buffer[filled]), X[i], roots[i]
            for j in range(d):
                out[j] = root * scales[j] * source[j]
            if size <= d:
                targets[slot + k] = target
                continue
            out[d], filled = target, filled + 1
            if filled == len(buffer) or k == size - 1:
                kept = 0.0 if k < filled else 1.0
                dsyrk(UPPER, PLAIN, d, filled, 1.0, buffer, d + 1, kept, rows[slot], d)
                dgemv(PLAIN, d, filled, 1.0, buffer, d + 1, buffer[0, d:], d + 1, kept, targets[slot:], 1)
                filled = 0
    return total


@lean_kernel
def factor_grams(
    first: int,
    last: int,
    starts: Indices,
    slots: Indices,
    rows: Array,
    targets: Array,
    users: Array,
    gram: Array,
    work: Array,
    pivots: NDArray[np.int32],
) -> float:
    """Turn each Gram matrix not yet rotated into its pivoted Cholesky factor. Returns the sum of zᵀz."""
    d, stride, explained = rows.shape[1], gram.shape[1], 0.0
    inverse, lengths, moments = work[0], work[2], work[3]
    for t in range(first, last):
        if starts[t + 1] - starts[t] <= d:
            continue
        block, z = rows[slots[t] :], targets[slots[t] :]
        if not users[t, 2]:
            # With a unit diagonal, the rank does not depend on the columns' units.
            for j in range(d):
                line, source = gram[j], block[j]
                lengths[j], moments[j] = math.sqrt(source[j]), z[j]
                inverse[j] = own = 1.0 / lengths[j] if lengths[j] > 0 else 0.0
                for k in range(j + 1):
                    line[k] = source[k] * own * inverse[k]
            dpstrf(UPPER, d, gram, stride, pivots, pivots[d:], 8 * EPSILON * d, work, pivots[d + 1 :])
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
