"""Proving, without rounding, that a column is a combination of others.

No threshold on singular values is safe: columns that are dependent only up to rounding are independent, and a
huge weight along their difference can lower the loss.
"""

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.rows import compensated
from c2s_cvx.convex.rows.matrix import Rows

_SIGNIFICANT = 1e-9  # a coefficient between columns of unit length
_GUESS_BITS = 20
_MAX_ELIMINATED = 60  # columns: the integers grow with each one
_MAX_DENSE_ENTRIES = 50_000_000
_CHUNK = 200  # rows eliminated together


def is_combination(block: Rows, column: int, basis: Indices, coefficients: Array, lengths: Array) -> bool:
    """Whether a column of the sparse `block` is exactly in the span of the independent columns `basis`.

    `coefficients` estimates the combination, one per column of the block, and `lengths` are the columns'.
    False means only that no proof was found.
    """
    in_use = np.abs(coefficients) * lengths > _SIGNIFICANT * lengths[column]
    mantissas, exponents = np.frexp(coefficients * in_use)
    guess = np.ldexp(np.round(mantissas * 2.0**_GUESS_BITS), exponents - _GUESS_BITS)
    guess[column] = -1.0
    matrix = block.matrix
    sums = np.zeros((3, matrix.shape[0]))
    compensated.add_fitted(*block.layout, np.zeros(matrix.shape[0], np.intp), guess[None, :], sums)
    if not sums.any() and np.abs(matrix.data).min() > 1e-100:  # copies, sums of whole numbers, indicators
        return True
    if matrix.shape[0] * matrix.shape[1] > _MAX_DENSE_ENTRIES:
        return False
    dense = matrix.toarray()
    # Standardised indicators add up to a constant as small as rounding, which the estimate misses.
    likely = basis[(in_use | (dense == dense[0]).all(axis=0))[basis]]
    attempts = (likely, basis) if len(likely) < len(basis) else (basis,)
    return any(_rank_is_at_most(dense[:, [*others, column]], len(others)) for others in attempts)


def _rank_is_at_most(matrix: Array, limit: int) -> bool:
    rows = np.ascontiguousarray(matrix[matrix.any(axis=1)] + 0.0)
    rows = (
        rows[np.unique(rows.view(f"V{rows.strides[0]}").ravel(), return_index=True)[1]] if len(rows) else rows
    )
    if len(rows) <= limit:
        return True
    if limit > _MAX_ELIMINATED:
        return False
    mantissas, exponents = np.frexp(rows)
    lowest = np.where(rows != 0, exponents, exponents.max()).min(axis=0)
    shifts = np.where(rows != 0, exponents - lowest, 0)
    mantissas = np.ldexp(mantissas, 53).astype(np.int64)
    independent = np.empty((0, limit + 1), object)
    for first in range(0, len(rows), _CHUNK):
        chunk = slice(first, first + _CHUNK)
        stacked = np.vstack([independent, mantissas[chunk].astype(object) << shifts[chunk].astype(object)])
        independent = stacked[_pivot_rows(stacked)]
        if len(independent) > limit:
            return False
    return True


def _pivot_rows(integers: np.ndarray) -> list[int]:
    """A largest set of independent rows, by Bareiss's fraction-free elimination."""
    pivots, previous = [], 1
    while integers.shape[1]:
        leading, integers = integers[:, 0], integers[:, 1:]
        for row in np.flatnonzero(leading)[:1]:
            integers = (integers * leading[row] - np.outer(leading, integers[row])) // previous
            previous = leading[row]
            pivots.append(int(row))
    return pivots
