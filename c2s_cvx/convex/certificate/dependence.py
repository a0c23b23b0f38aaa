"""Proving, without rounding, that a column is a combination of others.

No threshold on singular values is safe: columns that are dependent only up to rounding are independent, and a
huge weight along their difference can lower the loss.
"""

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective import compensated
from c2s_cvx.convex.objective.rows import Rows

_SIGNIFICANT = 1e-9  # a coefficient between columns of unit length
_GUESS_BITS = 20
_MAX_ELIMINATED = 60  # columns: the integers grow with each one
_MAX_DENSE_ENTRIES = 50_000_000
_PRIME = 2**31 - 1  # the product of two residues fits in 64 bits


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
    return any(_last_is_combination(dense[:, [*others, column]]) for others in attempts)


def _last_is_combination(matrix: Array) -> bool:
    """Whether the last column is in the span of the others, which are independent."""
    rows, rank = np.ascontiguousarray(matrix[matrix.any(axis=1)] + 0.0), matrix.shape[1] - 1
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
        pivot, kept = integers[row, row] or 1, integers[row]
        integers = (integers * pivot - np.outer(integers[:, row], kept)) // previous
        integers[row], previous = kept, pivot
    return np.append(integers[:, -1], np.array([-previous], object))
