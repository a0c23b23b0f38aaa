"""Proving, without rounding, that a column is a combination of others, and a matrix semidefinite.

No threshold on singular values is safe: columns that are dependent only up to rounding are independent, and a
huge weight along their difference can lower the loss.
"""

from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate.cholesky import Cholesky, elimination_order, factorise_symmetric
from c2s_cvx.convex.objective import compensated
from c2s_cvx.convex.objective.rows import Rows

_SIGNIFICANT = 1e-9  # a coefficient between columns of unit length
_GUESS_BITS = 20  # of a coefficient: few enough that its estimate has them right
_SMALLEST_PRODUCT = 1e-250  # well above where a product's rounding error would underflow
_MAX_ELIMINATED = 60  # columns: the integers grow with each one
_MAX_DENSE_ENTRIES = 50_000_000  # 400 MB
_PRIME = 2**31 - 1  # the product of two residues fits in 64 bits


def first_unproven(matrix: Any, factor: Cholesky, first: int = 0) -> int | None:
    """The first column that `factor` left out and that is not proven to be in the span of those it kept.

    The CSR `matrix` stores no zeros, and its columns are the factor's from `first` on.
    """
    own = slice(first, first + matrix.shape[1])
    is_kept = factor.is_kept[own]
    for column in np.unique(matrix.indices[~is_kept[matrix.indices]]).tolist():
        coefficients, lengths = factor.combination(first + column)[own], factor.lengths[own]
        in_use = np.abs(coefficients) * lengths > _SIGNIFICANT * lengths[column]
        if not (
            _is_short_combination(matrix, column, coefficients * in_use)
            or _is_any_combination(matrix, column, is_kept, in_use)
        ):
            return first + column
    return None


def is_semidefinite(matrix: Any, shift: Array | float = 0.0) -> bool:
    """Whether a symmetric CSR matrix without stored zeros, plus diag(shift), is provably semidefinite.

    Some columns must form a definite block, and the others be exact combinations of them.
    """
    from scipy.sparse import coo_array

    diagonal = matrix.diagonal()
    if matrix.nnz == np.count_nonzero(diagonal):
        return bool((diagonal + shift >= 0).all())
    order = elimination_order(matrix).argsort()
    matrix = matrix[order][:, order]
    entries, own = matrix.tocoo(), np.arange(len(order))
    values = np.r_[entries.data, np.full(len(own), shift)[order]]
    factor = factorise_symmetric(
        coo_array((values, (np.r_[entries.row, own], np.r_[entries.col, own]))), 0 * own
    )
    if np.any(shift) or factor.too_large.any():
        return bool(factor.is_kept[matrix.indices].all())
    return first_unproven(matrix, factor) is None


def _is_short_combination(matrix: Any, column: int, coefficients: Array) -> bool:
    """Whether the coefficients, cut to a few bits, are exact: for copies, whole numbers and indicators."""
    mantissas, exponents = np.frexp(coefficients)
    guess = np.ldexp(np.round(mantissas * 2.0**_GUESS_BITS), exponents - _GUESS_BITS)
    guess[column] = -1.0
    sums = np.zeros((3, matrix.shape[0]))
    compensated.add_fitted(*Rows(matrix).layout, np.zeros(matrix.shape[0], np.intp), guess[None, :], sums)
    return not sums.any() and np.abs(matrix.data).min() * np.abs(guess[guess != 0]).min() > _SMALLEST_PRODUCT


def _is_any_combination(matrix: Any, column: int, is_kept: Mask, in_use: Mask) -> bool:
    """Whether elimination finds the column in the span of those in use or, failing that, of all kept ones."""
    # Standardised indicators add up to a constant as small as rounding, which the estimate misses.
    is_constant = (matrix.max(axis=0) - matrix.min(axis=0)).toarray().ravel() == 0
    return any(
        _last_is_combination(matrix[:, [*np.flatnonzero(others), column]].toarray())
        for others in (is_kept & (in_use | is_constant), is_kept)
        if matrix.shape[0] * others.sum() <= _MAX_DENSE_ENTRIES
    )


def _last_is_combination(matrix: Array) -> bool:
    """Whether the last column is in the span of the others, which are independent."""
    rank = matrix.shape[1] - 1
    rows = np.ascontiguousarray(matrix[matrix.any(axis=1)])
    as_bytes = rows.view(f"V{rows.itemsize * (rank + 1)}").ravel()
    rows = rows[np.unique(as_bytes, return_index=True)[1]]
    if len(rows) <= rank:  # the others already span every function of so few distinct rows
        return True
    if rank > _MAX_ELIMINATED:
        return False
    # Each column is a power of two times whole numbers, mantissa · 2^shift.
    fractions, exponents = np.frexp(rows)
    mantissas = np.ldexp(fractions, 53).astype(np.int64)
    shifts = np.where(rows != 0, exponents - np.where(rows != 0, exponents, exponents.max()).min(axis=0), 0)
    # Modulo a prime, elimination is quick. It refutes a dependence that holds only up to rounding.
    powers = np.array([pow(2, shift, _PRIME) for shift in range(shifts.max() + 1)])
    pivots = _pivot_rows(mantissas % _PRIME * powers[shifts] % _PRIME)
    if len(pivots) != rank:
        return False
    integers = mantissas.astype(object) << shifts.astype(object)
    combination = _null_vector(integers[pivots])
    return bool(combination[-1]) and not (integers @ combination).any()


def _pivot_rows(residues: np.ndarray) -> list[int]:
    """A largest set of rows that are independent modulo the prime, in the order of elimination."""
    pivots = []
    while residues.shape[1]:
        leading, residues = residues[:, 0], residues[:, 1:]
        for row in np.flatnonzero(leading)[:1].tolist():
            residues = (residues * leading[row] - np.outer(leading, residues[row])) % _PRIME
            pivots.append(row)
    return pivots


def _null_vector(integers: np.ndarray) -> np.ndarray:
    """Whole numbers that these k rows of k + 1 columns send to 0, by Bareiss's fraction-free elimination."""
    previous = 1
    for row in range(len(integers)):
        kept = integers[row]
        pivot = kept[row] or 1
        integers = (integers * pivot - np.outer(integers[:, row], kept)) // previous
        integers[row] = kept
        previous = pivot
    return np.append(integers[:, -1], np.array([-previous], object))
