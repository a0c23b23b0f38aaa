"""Sums and norms as single compiled calls. On a small problem, NumPy's overhead would be most of a solve."""

import math
from functools import partial

import numpy as np

from c2s_cvx._support.compiled import any_layout, kernel, lean_kernel
from c2s_cvx._support.validation import Array


@partial(lean_kernel, signature_or_function=[(any_layout(1),)])
def sum_and_largest(values: Array) -> tuple[float, float]:
    """The sum and the largest of values that are not negative. A NaN spreads to both."""
    total = largest = 0.0
    for value in values:
        total, largest = total + value, max(largest, value)
    return total, largest if total == total else total


@partial(kernel, signature_or_function=[(any_layout(2),)])
def row_norms(matrix: Array) -> Array:
    """The 2-norm of each row."""
    norms = np.empty(len(matrix))
    for i in range(len(matrix)):
        square = 0.0
        for j in range(matrix.shape[1]):
            square += matrix[i, j] * matrix[i, j]
        norms[i] = math.sqrt(square)
    return norms


@partial(lean_kernel, signature_or_function=[(any_layout(1), any_layout(1))])
def absolute_dot(first: Array, second: Array) -> float:
    """Σ |first_i · second_i|."""
    total = 0.0
    for i in range(len(first)):
        total += abs(first[i] * second[i])
    return total
