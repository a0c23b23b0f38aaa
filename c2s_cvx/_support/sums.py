"""Sums and norms as single compiled calls. On a small problem, NumPy's overhead would be most of a solve."""

from functools import partial

import numpy as np
from numba import types

from c2s_cvx._support.compiled import any_layout, lean_kernel, lean_subroutine
from c2s_cvx._support.double_double import strict_kernel, two_sum
from c2s_cvx._support.validation import Array, Indices

_SHORT = 500  # entries, below which NumPy's overhead is more than its sum
_NARROW = 40  # rows of a matrix, below which LAPACK's overhead is more than what its blocks gain


@partial(lean_kernel, signature_or_function=[(any_layout(1),)])
def largest(values: Array) -> float:
    """The largest of values that are not negative, or NaN if there is one."""
    total = 0.0
    found = 0.0
    for value in values:
        total += value
        found = max(found, value)
    return found if total == total else total


@partial(
    lean_kernel, signature_or_function=[(types.Array(types.float64, 1, "C", readonly=True), types.float64)]
)
def has_tiny(values: Array, limit: float) -> bool:
    """Whether any value is below `limit` in size without being zero."""
    count = 0
    for i in range(len(values)):
        count += (values[i] != 0) & (abs(values[i]) < limit)
    return count > 0


def accurate_sum(values: Array) -> float:
    """A sum whose rounding error does not grow in proportion to its length."""
    return _compensated_sum(values) if len(values) < _SHORT else float(np.add.reduce(values))  # pairwise


@partial(strict_kernel, signature_or_function=[(any_layout(1),)])
def _compensated_sum(values: Array) -> float:
    total = lost = 0.0
    for value in values:
        total, error = two_sum(total, value)
        lost += error
    return total + lost if lost == lost else total  # an infinity makes the error NaN


def row_squares(matrix: Array) -> Array:
    """The sum of squares of each row."""
    if len(matrix) >= _SHORT:  # it finds the order that suits the layout
        return np.einsum("ij,ij->i", matrix, matrix)
    squares = np.zeros(len(matrix))  # an array that a kernel returns costs a call back into the interpreter
    _add_row_squares(matrix, squares)
    return squares


@partial(lean_kernel, signature_or_function=[(any_layout(2), types.float64[::1])])
def _add_row_squares(matrix: Array, squares: Array) -> None:
    for i in range(len(matrix)):
        squares[i] += dot(matrix[i], matrix[i])


@lean_kernel
def clip_rows(matrix: Array, amounts: Array) -> None:
    """Clip each row, in place, at the size above which its entries hold its amount in all (or else at 0)."""
    for i in range(len(matrix)):
        row, level = matrix[i], 0.0
        while True:  # Newton's method from below, on a convex function with finitely many pieces
            total, count = 0.0, 0
            for j in range(len(row)):
                above = abs(row[j]) > level
                total, count = total + abs(row[j]) * above, count + above
            following = (total - amounts[i]) / count
            if not following > level:
                break
            level = following
        for j in range(len(row)):
            row[j] = min(max(row[j], -level), level)


def inverses(matrices: Array) -> np.ndarray:
    """The inverses of a stack of positive definite matrices."""
    if matrices.shape[1] >= _NARROW:
        return np.linalg.inv(matrices)
    result = matrices.copy()
    _invert(result)
    return result


@lean_kernel
def _invert(matrices: Array) -> None:
    """Gauss–Jordan elimination in place. A positive definite matrix needs no exchange of rows."""
    for matrix in matrices:
        for k, pivot_row in enumerate(matrix):
            scale = 1 / pivot_row[k]
            pivot_row[k] = 1.0
            for j in range(len(pivot_row)):
                pivot_row[j] *= scale
            for i, row in enumerate(matrix):
                if i != k:
                    factor = row[k]
                    row[k] = 0.0
                    add(row, -factor, pivot_row)


def ones(length: int) -> Array:
    """`np.ones`, in a third of the time."""
    values = np.empty(length)
    values.fill(1.0)
    return values


@partial(lean_kernel, signature_or_function=[(types.Array(types.intp, 1, "C", readonly=True),)])
def is_ascending(values: Indices) -> bool:
    """Whether no value is below the one before it."""
    falls = 0
    for i in range(1, len(values)):
        falls += values[i] < values[i - 1]
    return falls == 0


@partial(lean_kernel, signature_or_function=[(any_layout(1), any_layout(1))])
def absolute_dot(first: Array, second: Array) -> float:
    """Σ |first_i · second_i|."""
    total = 0.0
    for i in range(len(first)):
        total += abs(first[i] * second[i])
    return total


@lean_subroutine
def dot(left: Array, right: Array) -> float:
    """The inner product over the length of `left`."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@lean_subroutine
def add(target: Array, factor: float, source: Array) -> None:
    """target += factor·source, over the length of `target`."""
    for i in range(len(target)):
        target[i] += factor * source[i]
